description: Clocks step 2 s each way and skewed leaders alternate, with no lock-out and no second refill.
duration: 40s
rules:
  rules: [{name: limit, service: api, limit: 100/s, on_outage: closed}]
traffic:
  - {service: api, rate: 300/s}
timeline:
  - {at: 0s, clock_jump: {hosts: node-1, by: 2s}}
  - {at: 0s, clock_jump: {hosts: node-2, by: -2s}}
  - {at: 3s, for: 3s, clock_jump: {hosts: [leader, edge-1], by: 2s}}
  - {at: 9s, for: 3s, clock_jump: {hosts: [leader, edge-2], by: -2s}}
  - {at: 15s, for: 2s, repeat: {every: 6s, times: 4}, stop: leader}
expect:
  - {from: 2s, until: 14s, admitted: 1164..1236}
  - {from: 14s, admitted: 2522..2678}
