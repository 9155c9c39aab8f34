# Runs replicas behind the balancer, on one machine. Set TRITONE_API_KEYS, and run one of these:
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
  volumes: ["cache:/cache"] # It holds the cached models and the stored voices.
  shm_size: 1gb
  restart: unless-stopped
  stop_grace_period: 135s # Open streams get 120 s to finish.
  cap_drop: [ALL]

services:
  cpu:
    <<: *replica
    profiles: [cpu]
    build: { context: .., dockerfile: deploy/Dockerfile, args: { EXTRA: local } }
    scale: 2

  # Each GPU needs a service of its own.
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
    # Port 8001 is not published, as Triton checks no key.
    ports: ["127.0.0.1:${GATEWAY_PORT:-8080}:8080"]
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
    name: tritone-cache # compose.yaml uses the same volume.
