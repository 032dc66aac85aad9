description: Packets are lost, then slow, and connections keep breaking, so that many reports are sent twice.
duration: 30s
topology: {edges: 4}
rules: ../mixed-rules.yaml
traffic:
  - {service: api, dimensions: {tenant: calm}, rate: 600/s}
  - {service: api, dimensions: {tenant: greedy}, rate: 2000/s}
  - {service: login, rate: 200/s}
  - {service: quota, rate: 100/s}
timeline:
  - {at: 4s, for: 5s, lose: {hosts: all, by: 10%}}
  - {at: 9s, for: 5s, delay: {hosts: edges, by: 30ms}}
  - {at: 10s, repeat: {every: 730ms, times: 10}, disconnect: edges}
