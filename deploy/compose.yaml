# Runs one server on one GPU:
#   docker compose -f deploy/compose.yaml up --build
services:
  tritone:
    build: { context: .., dockerfile: deploy/Dockerfile }
    image: tritone
    command: ["--model", "${MODEL:-kyutai/tts-1.6b-en_fr}"]
    environment: [HF_TOKEN]
    ports: ["127.0.0.1:${PORT:-8001}:8001"] # It is on loopback, as Triton has no authentication.
    volumes: ["cache:/cache"]
    shm_size: 1gb
    restart: unless-stopped
    stop_grace_period: 135s # Open streams get 120 s to finish.
    cap_drop: [ALL]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, device_ids: ["${GPU:-0}"], capabilities: [gpu] }]

volumes:
  cache:
    name: tritone-cache # All the servers on this machine share it.
