description: The leader loses its followers but keeps most of its edges, and must stop granting before its successor starts.
duration: 25s
topology: {edges: 4}
rules: ../mixed-rules.yaml
traffic:
  - {service: api, dimensions: {tenant: calm}, rate: 600/s}
  - {service: api, dimensions: {tenant: greedy}, rate: 2000/s}
  - {service: login, rate: 200/s}
  - {service: quota, rate: 100/s}
timeline:
  - {at: 6s, for: 8s, partition: {between: leader, and: [followers, edge-1]}}
