description: The leader freezes for longer than its lease, and wakes up believing that it still leads.
duration: 25s
topology: {edges: 4}
rules: ../mixed-rules.yaml
traffic:
  - {service: api, dimensions: {tenant: calm}, rate: 600/s}
  - {service: api, dimensions: {tenant: greedy}, rate: 2000/s}
  - {service: login, rate: 200/s}
  - {service: quota, rate: 100/s}
timeline:
  - {at: 6s, for: 4s, pause: leader}
