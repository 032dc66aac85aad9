description: The edge with 90% of the traffic is not throttled, before or after the hot spot moves.
duration: 30s
topology: {edges: 3}
rules:
  rules: [{name: limit, service: api, limit: 1000/s}]
traffic:
  - {service: api, rate: 800/s, spread: [90, 5, 5], move_every: 10s}
