# Replicas behind the balancer, on one machine. With TRITONE_API_KEYS set:
#   docker compose -f deploy/compose.replicas.yaml --profile gpu up --build
#   docker compose -f deploy/compose.replicas.yaml --profile cpu up --build --scale cpu=3
name: tritone-replicas

x-replica: &replica
  build: { context: .., dockerfile: deploy/Dockerfile }
  command: ["--model=${MODEL:-builtin}", --balancer=balancer:8001, --gateway-port=8080, --triton-host=0.0.0.0]
  environment:
    TRITONE_API_KEYS: ${TRITONE_API_KEYS:?the gateway needs a key}
    TRITONE_CACHE_GB:
    HF_TOKEN:
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_REGION:
    AWS_ENDPOINT_URL:
  networks: { default: { aliases: [replicas] } }
  volumes: ["cache:/cache"] # the node cache, and the voices
  shm_size: 1gb
  restart: unless-stopped
  stop_grace_period: 135s # open streams get 120
  cap_drop: [ALL]

services:
  cpu:
    <<: *replica
    profiles: [cpu]
    build: { context: .., dockerfile: deploy/Dockerfile, args: { EXTRA: local } }
    scale: 2

  # One for each GPU.
  gpu0:
    <<: *replica
    profiles: [gpu]
    deploy: { resources: { reservations: { devices: [{ driver: nvidia, device_ids: ["0"], capabilities: [gpu] }] } } }
  gpu1:
    <<: *replica
    profiles: [gpu]
    deploy: { resources: { reservations: { devices: [{ driver: nvidia, device_ids: ["1"], capabilities: [gpu] }] } } }

  balancer:
    image: haproxy:2.6
    command: [-f, /usr/local/etc/haproxy/balancer.cfg]
    environment: { REPLICAS: replicas, GRPC_BIND: ":8001" }
    ports: ["127.0.0.1:${GATEWAY_PORT:-8080}:8080"] # not 8001: Triton takes no key
    volumes: ["./helm/tritone/files:/usr/local/etc/haproxy:ro"]
    restart: unless-stopped
    stop_grace_period: 135s
    cap_drop: [ALL]

  prometheus:
    image: prom/prometheus
    profiles: [metrics]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./monitoring:/etc/prometheus:ro"]
    restart: unless-stopped
    cap_drop: [ALL]

volumes:
  cache:
    name: tritone-cache # the same as compose.yaml's
