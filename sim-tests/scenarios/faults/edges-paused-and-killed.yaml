description: An edge wakes with grants that have expired, and another restarts again and again.
duration: 30s
topology: {edges: 4}
rules: ../mixed-rules.yaml
traffic:
  - {service: api, dimensions: {tenant: calm}, rate: 600/s}
  - {service: api, dimensions: {tenant: greedy}, rate: 2000/s}
  - {service: login, rate: 200/s}
  - {service: quota, rate: 100/s}
timeline:
  - {at: 5s, for: 6s, pause: edge-1}
  - {at: 12s, for: 500ms, repeat: {every: 2s, times: 4}, kill: edge-2}
