description: An edge that starts during an election is served as soon as there is a leader.
duration: 12s
topology: {edges: 1}
rules:
  rules: [{name: limit, service: api, limit: 100/s}]
traffic:
  - {service: api, rate: 50/s}
timeline:
  - {at: 1s, for: 4100ms, kill: edge-1}
  - {at: 5s, power_off: leader}
expect:
  - {from: 7s, unanswered: 0, refused: 0, outage: 0}
