description: The leader's clock runs 1% fast and the edges' 1% slow, through a cut-off and an election.
duration: 30s
topology: {edges: 4}
rules: ../mixed-rules.yaml
traffic:
  - {service: api, dimensions: {tenant: calm}, rate: 600/s}
  - {service: api, dimensions: {tenant: greedy}, rate: 2000/s}
  - {service: login, rate: 200/s}
  - {service: quota, rate: 100/s}
timeline:
  - {at: 1s, for: 20s, clock_drift: {hosts: leader, by: 1%}}
  - {at: 1s, for: 20s, clock_drift: {hosts: edges, by: -1%}}
  - {at: 6s, for: 5s, isolate: edge-2}
  - {at: 14s, for: 3s, kill: leader}
