# This is an example. Copy it, and change each line.
image: registry.example/tritone:0.1.0
model: s3://models/kyutai-1.6b
slots: 64
resources: { requests: { cpu: "4", memory: 32Gi } }
gpus:
  - name: NVIDIA H100 80GB HBM3 # Write the name as `nvidia-smi -L` prints it.
    nodeSelector: { nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3 }
tolerations: [{ key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }]
secrets: { keys: tritone-keys, storage: tritone-storage }
clusterCache: { origin: "https://s3.us-east-1.amazonaws.com" }
voices: { claim: tritone-voices }
autoscaling: { prometheus: "http://prometheus-operated.monitoring:9090" }
podMonitor: { enabled: true }
