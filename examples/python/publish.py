"""Publishes one Request Update and prints its Result.

python publish.py amqp://localhost '{"system": "webshop", "type": "customer", ...}'
"""

import json
import os
import sys
import uuid
from typing import Any

import pika

NAMESPACE = os.environ.get("MORHUB_NAMESPACE", "morhub")


def publish(url: str, request: dict[str, Any]) -> dict[str, Any]:
    # With an id, sending it again is safe.
    request.setdefault("id", str(uuid.uuid4()))
    parameters = pika.URLParameters(url)
    with pika.BlockingConnection(parameters) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        replies = str(channel.queue_declare("", exclusive=True).method.queue)
        properties = pika.BasicProperties(
            delivery_mode=2,
            reply_to=replies,
            user_id=getattr(parameters.credentials, "username", None),
        )
        while True:
            channel.basic_publish(
                f"{NAMESPACE}.requests",
                f"{request['system']}.{request['type']}",
                json.dumps(request),
                properties,
                mandatory=True,
            )
            _, _, body = next(channel.consume(replies, True, inactivity_timeout=10))
            if body is not None:
                return dict(json.loads(body))


if __name__ == "__main__":
    result = publish(sys.argv[1], json.loads(sys.argv[2]))
    print(json.dumps(result))
    sys.exit(result["status"] == "rejected")
