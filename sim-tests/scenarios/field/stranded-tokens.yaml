description: Half of a small limit, scattered over eight edges, is never refused.
duration: 30s
topology: {edges: 8}
rules:
  rules: [{name: limit, service: api, limit: 100/s}]
traffic:
  - {service: api, rate: 50/s}
expect:
  - {refused: 0}
