description: The busiest edge dies for good, its traffic moves to the others, and they get its share.
duration: 20s
topology: {edges: 3}
rules:
  rules: [{name: limit, service: api, limit: 1000/s}]
traffic:
  - {service: api, rate: 800/s, spread: [90, 5, 5]}
timeline:
  - {at: 6s, power_off: edge-1}
expect:
  - {from: 8s, refused: 0}
