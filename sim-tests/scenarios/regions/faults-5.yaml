description: >
  Five regions overload a closed rule while one is cut off, a link fails one way and the coordinator loses its quorum.
  The traffic moves in the middle of it.
duration: 30s
topology: {regions: 5}
rules: {rules: [{name: contract, service: api, limit: 1000/s, scope: global, on_outage: closed}]}
traffic:
  - {service: api, region: r4, rate: 900/s}
  - {service: api, region: r1, rate: 600/s, until: 9s}
  - {service: api, region: r5, rate: 600/s, from: 9s}
timeline:
  - {at: 5s, for: 8s, isolate: r4}
  - {at: 9500ms, for: 4s, partition: {between: r5/nodes, and: coordinators, one_way: true}}
  - {at: 14s, for: 4s, power_off: coordinator-1..2}
  - {at: 15s, for: 2s, kill: r5/leader}
