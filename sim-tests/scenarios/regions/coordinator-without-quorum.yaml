description: The coordinator changes leader, and then loses its quorum. The shares stay as they were.
duration: 45s
topology: {regions: 3}
rules: {rules: [{name: contract, service: api, limit: 1000/s, scope: global}]}
traffic:
  - {service: api, region: r1, rate: 720/s}
  - {service: api, region: r2, rate: 135/s}
  - {service: api, region: r3, rate: 45/s}
timeline:
  - {at: 8s, for: 8s, kill: coordinator-leader}
  - {at: 20s, for: 15s, power_off: coordinator-1..2}
expect:
  - {from: 3s, refused: 0}
