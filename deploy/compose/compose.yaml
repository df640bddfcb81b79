# Passwords come from .env, which ./make-env writes. They go into URLs and JSON, so keep them to letters and digits.
name: morhub

x-morhub: &morhub
  build: { context: ../.., dockerfile: deploy/Dockerfile }
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Without a writable /tmp, an adapter would keep its index in memory.
  volumes: ["./morhub.toml:/etc/morhub/morhub.toml:ro", "/tmp"]
  depends_on:
    postgres: { condition: service_healthy }
    rabbitmq: { condition: service_healthy }

services:
  master:
    <<: *morhub
    command: [run, --only, master, --listen, "0.0.0.0:8750"]
    environment:
      MORHUB_HUB__STORE: postgres://morhub_master:${MASTER_DB_PASSWORD:?run ./make-env}@postgres/morhub?sslmode=disable
      MORHUB_HUB__BROKER: amqp://master:${MASTER_BROKER_PASSWORD:?run ./make-env}@rabbitmq/%2f
      MORHUB_HUB__TOKEN: ${MORHUB_TOKEN:?run ./make-env}
    ports: ["127.0.0.1:8750:8750"]

  crm:
    <<: *morhub
    command: [run, --only, crm, --listen, "0.0.0.0:8750"]
    environment:
      CRM_URL: postgres://morhub_crm:${CRM_DB_PASSWORD:?run ./make-env}@postgres/crm?sslmode=disable
      MORHUB_HUB__BROKER: amqp://crm:${CRM_BROKER_PASSWORD:?run ./make-env}@rabbitmq/%2f
    ports: ["127.0.0.1:8751:8750"]

  shop:
    <<: *morhub
    command: [run, --only, shop, --listen, "0.0.0.0:8750"]
    environment:
      SHOP_URL: postgres://morhub_shop:${SHOP_DB_PASSWORD:?run ./make-env}@postgres/shop?sslmode=disable
      MORHUB_HUB__BROKER: amqp://shop:${SHOP_BROKER_PASSWORD:?run ./make-env}@rabbitmq/%2f
    ports: ["127.0.0.1:8752:8750"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run ./make-env}
      MASTER_DB_PASSWORD: ${MASTER_DB_PASSWORD}
      CRM_DB_PASSWORD: ${CRM_DB_PASSWORD}
      SHOP_DB_PASSWORD: ${SHOP_DB_PASSWORD}
    volumes:
      - ./init.sql:/docker-entrypoint-initdb.d/init.sql:ro
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which stays closed while init.sql runs.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, postgres]
      interval: 5s
      start_period: 60s

  rabbitmq:
    image: rabbitmq:4
    # The node's data is kept under its host name.
    hostname: rabbitmq
    user: rabbitmq
    restart: unless-stopped
    configs:
      - { source: rabbitmq-conf, target: /etc/rabbitmq/conf.d/20-morhub.conf }
      - { source: rabbitmq-definitions, target: /etc/rabbitmq/definitions.json }
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/5672"]
      interval: 10s
      start_period: 60s

configs:
  # A node that loads definitions makes no guest user.
  rabbitmq-conf:
    content: |
      load_definitions = /etc/rabbitmq/definitions.json
  # The rights are from `morhub grants master`, `crm` and `shop`. Compose reads $$ as $.
  rabbitmq-definitions:
    content: |
      {
        "vhosts": [{ "name": "/" }],
        "users": [
          { "name": "master", "password": "${MASTER_BROKER_PASSWORD}", "tags": [] },
          { "name": "crm", "password": "${CRM_BROKER_PASSWORD}", "tags": [] },
          { "name": "shop", "password": "${SHOP_BROKER_PASSWORD}", "tags": [] }
        ],
        "permissions": [
          { "vhost": "/", "user": "master", "write": "^morhub\\.|^amq\\.default$$",
            "configure": "^morhub\\.", "read": "^morhub\\." },
          { "vhost": "/", "user": "crm", "write": "^morhub\\.requests$$",
            "configure": "^morhub\\.feed\\.crm(\\.lock)?$$", "read": "^morhub\\.feed\\.crm(\\.lock)?$$" },
          { "vhost": "/", "user": "shop", "write": "^morhub\\.requests$$",
            "configure": "^morhub\\.feed\\.shop(\\.lock)?$$", "read": "^morhub\\.feed\\.shop(\\.lock)?$$" }
        ],
        "topic_permissions": [
          { "vhost": "/", "user": "crm", "exchange": "morhub.requests", "write": "^crm\\.", "read": "^$$" },
          { "vhost": "/", "user": "shop", "exchange": "morhub.requests", "write": "^shop\\.", "read": "^$$" }
        ]
      }

volumes:
  postgres:
  rabbitmq:
