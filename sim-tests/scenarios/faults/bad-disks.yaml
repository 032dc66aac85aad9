description: The leader's disk is slow, then all disks are, and then the leader's is full.
duration: 35s
topology: {edges: 4}
rules: ../mixed-rules.yaml
traffic:
  - {service: api, dimensions: {tenant: calm}, rate: 600/s}
  - {service: api, dimensions: {tenant: greedy}, rate: 2000/s}
  - {service: login, rate: 200/s}
  - {service: quota, rate: 100/s}
timeline:
  - {at: 4s, for: 3s, slow_disk: {hosts: leader, by: 500ms}}
  - {at: 8s, for: 3s, slow_disk: {hosts: nodes, by: 30ms}}
  - {at: 18s, for: 4s, full_disk: leader}
