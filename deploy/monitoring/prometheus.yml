# This configures the Prometheus that compose.replicas.yaml runs.
global: { scrape_interval: 5s }
rule_files: [alerts.yml]
scrape_configs:
  - job_name: tritone
    dns_sd_configs: [{ names: [replicas], type: A, port: 8002, refresh_interval: 5s }]
  - job_name: balancer
    static_configs: [{ targets: ["balancer:8404"] }]
