# A local try-out: `docker compose up --build`, then http://127.0.0.1:7878/docs.
# Set WATCHWORD_TOKEN, or find the token made at the first start in `docker compose logs trigger`.
# Stored secrets are encrypted under WATCHWORD_KEY, or WATCHWORD_TOKEN, or else a key in the volume `key`.
# Set POSTGRES_PASSWORD before you publish any port beyond loopback.
# `--profile sites` adds a broker and the sites east and west. Register each at the parent with
# PUT /v1/sources/east {"url": {"env": "WATCHWORD_SECRET_BROKER"}}.
name: watchword

x-broker: &broker nats://watchword:${NATS_PASSWORD:-watchword}@nats:4222

x-agent: &agent
  build: .
  restart: unless-stopped
  environment: &environment
    DATABASE_URL: postgres://postgres@postgres/postgres
    WATCHWORD_SECRET_BROKER: *broker
    PGPASSWORD: ${POSTGRES_PASSWORD:-watchword}
    WATCHWORD_TOKEN: ${WATCHWORD_TOKEN:-}
    WATCHWORD_KEY: ${WATCHWORD_KEY:-}
    WATCHWORD_OLD_KEY: ${WATCHWORD_OLD_KEY:-}
  volumes:
    - key:/var/lib/watchword
  healthcheck:
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:7878/readyz"]
    interval: 5s
    timeout: 4s
    start_period: 20s

services:
  postgres: &postgres
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-watchword}
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432
    volumes:
      - data:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, as the image's set-up runs a server on the socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 2s
      retries: 30

  trigger:
    <<: *agent
    command: [serve, --agents, trigger]
    ports:
      - 127.0.0.1:${WATCHWORD_PORT:-7878}:7878
    depends_on:
      postgres:
        condition: service_healthy

  action:
    <<: *agent
    command: [serve, --agents, action]
    depends_on:
      # Second, so that it is the trigger agent that makes and shows the token.
      trigger:
        condition: service_healthy

  nats:
    image: nats:2
    profiles: [sites]
    restart: unless-stopped
    command: [--jetstream, --store_dir, /data, --user, watchword, --pass, "${NATS_PASSWORD:-watchword}"]
    volumes:
      - nats:/data

  east-postgres:
    <<: *postgres
    profiles: [sites]
    ports:
      - 127.0.0.1:5433:5432
    volumes:
      - east:/var/lib/postgresql/data

  east:
    <<: *agent
    profiles: [sites]
    command: [serve, --site, east]
    environment:
      <<: *environment
      DATABASE_URL: postgres://postgres@east-postgres/postgres
      WATCHWORD_PARENT: *broker
    depends_on:
      nats:
        condition: service_started
      east-postgres:
        condition: service_healthy

  west-postgres:
    <<: *postgres
    profiles: [sites]
    ports:
      - 127.0.0.1:5434:5432
    volumes:
      - west:/var/lib/postgresql/data

  west:
    <<: *agent
    profiles: [sites]
    command: [serve, --site, west]
    environment:
      <<: *environment
      DATABASE_URL: postgres://postgres@west-postgres/postgres
      WATCHWORD_PARENT: *broker
    depends_on:
      nats:
        condition: service_started
      west-postgres:
        condition: service_healthy

volumes:
  data:
  east:
  key:
  nats:
  west:
