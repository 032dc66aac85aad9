description: An edge is cut off for three periods at half the limit. Nothing is refused after it heals.
duration: 50s
topology: {edges: 1}
rules:
  rules: [{name: limit, service: api, limit: 1000/10s}]
traffic:
  - {service: api, rate: 50/s}
timeline:
  - {at: 5s, for: 30s, isolate: edge-1}
expect:
  - {from: 35s, refused: 0}
