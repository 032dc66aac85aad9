# Scrapes what `allot dev` starts: prometheus --config.file cluster/monitoring/prometheus.yaml
# The alerts and the Grafana dashboard need these two job names, and a `region` label on every target.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  # A node that authenticates its callers needs the role `viewer` here: add `scheme`, `tls_config` and `authorization`.
  - job_name: allot-node
    static_configs:
      - targets: ["127.0.0.1:7401", "127.0.0.1:7403", "127.0.0.1:7405"]
        labels: { region: r1 }
  - job_name: allot-edge
    static_configs:
      - targets: ["127.0.0.1:7407", "127.0.0.1:7409"]
        labels: { region: r1 }
