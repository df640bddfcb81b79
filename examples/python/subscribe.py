"""Prints each UDM document in a subscriber's queue: for ever, or a number of them.

python subscribe.py amqp://localhost analytics [COUNT]
"""

import itertools
import os
import sys

import pika

NAMESPACE = os.environ.get("MORHUB_NAMESPACE", "morhub")


def subscribe(url: str, name: str, count: int | None) -> None:
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.basic_qos(prefetch_count=500)
        messages = channel.consume(f"{NAMESPACE}.udm.{name}")
        for method, _, body in itertools.islice(messages, count):
            if method and method.delivery_tag and body:
                # Store it under its id here, and acknowledge only after that.
                print(body.decode(), flush=True)
                channel.basic_ack(method.delivery_tag)


if __name__ == "__main__":
    subscribe(sys.argv[1], sys.argv[2], int(sys.argv[3]) if sys.argv[3:] else None)
