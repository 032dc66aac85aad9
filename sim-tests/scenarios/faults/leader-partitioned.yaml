description: The leader is cut off from everyone under load. Grants resume within 2 s, and every bound holds.
duration: 30s
topology: {edges: 4}
rules: ../mixed-rules.yaml
traffic:
  - {name: calm, service: api, dimensions: {tenant: calm}, rate: 600/s}
  - {service: api, dimensions: {tenant: greedy}, rate: 2000/s}
  - {service: login, rate: 200/s}
  - {service: quota, rate: 100/s}
timeline:
  - {at: 6s, for: 8s, isolate: leader}
expect:
  - {unanswered: 0}
  - {traffic: calm, refused: 0}
