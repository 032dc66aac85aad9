description: Five nodes lose their leader and then its successor, and both come back by snapshot.
duration: 30s
topology: {nodes: 5, edges: 4}
rules: ../mixed-rules.yaml
traffic:
  - {service: api, dimensions: {tenant: calm}, rate: 600/s}
  - {service: api, dimensions: {tenant: greedy}, rate: 2000/s}
  - {service: login, rate: 200/s}
  - {service: quota, rate: 100/s}
timeline:
  - {at: 5s, for: 14s, power_off: leader}
  - {at: 11s, for: 8s, kill: leader}
