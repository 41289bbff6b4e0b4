# One cell on one machine, with a simulated hall. docs/deploying.md says how to use it.
# The bus checks nobody, so every port is published on loopback only.

name: wattshed

x-environment: &environment
  WATTSHED_NATS: nats://nats:4222
  OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
  OTEL_METRICS_EXPORTER: none  # Jaeger takes only traces; metrics are on each --monitor port

x-checked: &checked
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 30s

x-service: &service
  build: .
  restart: unless-stopped
  environment: *environment
  depends_on:
    nats: {condition: service_healthy}
  volumes: ["./examples/hall.yaml:/etc/wattshed/hall.yaml:ro"]
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck:
    <<: *checked
    test: [CMD, python, -c, &probe "import sys, urllib.request as u; u.urlopen(sys.argv[1])", "http://127.0.0.1:9464/readyz"]

services:
  nats:
    image: nats:2.10.27-alpine
    command: [--config, /etc/nats/wattshed.conf]
    restart: unless-stopped
    volumes:
      - ./deploy/compose/nats.conf:/etc/nats/wattshed.conf:ro
      - jetstream:/data
    ports: ["127.0.0.1:4222:4222"]
    healthcheck:
      <<: *checked
      interval: 2s
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]

  allocator:
    <<: *service
    command: [wattshed, serve, allocator, --monitor, "0.0.0.0:9464"]
    ports: ["127.0.0.1:9464:9464"]

  facility:
    <<: *service
    command: [wattshed, serve, facility, --monitor, "0.0.0.0:9464"]

  telemetry:
    <<: *service
    command: [wattshed, serve, telemetry, --monitor, "0.0.0.0:9464"]

  discovery:
    <<: *service
    command: [wattshed, serve, discovery, --cluster, /etc/wattshed/hall.yaml, --monitor, "0.0.0.0:9464"]

  history:
    <<: *service
    command: [wattshed, serve, history, --data, /var/lib/wattshed, --monitor, "0.0.0.0:9464"]
    volumes: ["history:/var/lib/wattshed"]
    tmpfs: [/tmp]  # SQLite sorts there

  console:
    <<: *service
    command: [wattshed, serve, console, --listen, "0.0.0.0:8080"]
    environment:
      <<: *environment
      WATTSHED_CONSOLE_TOKEN: ${WATTSHED_CONSOLE_TOKEN:-}
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, *probe, "http://127.0.0.1:8080/readyz"]

  jaeger:
    image: jaegertracing/jaeger:2.10.0
    restart: unless-stopped
    ports:
      - 127.0.0.1:16686:16686  # its pages
      - 127.0.0.1:4318:4318  # for the spans of commands and controllers on this machine
    healthcheck:
      <<: *checked
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:13133/status"]

volumes:
  history:
  jetstream:
