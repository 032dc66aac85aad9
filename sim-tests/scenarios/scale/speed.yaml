description: Three nodes, ten edges and 1,000 requests/s, which is how the simulator's own speed is measured.
duration: 2m
topology: {edges: 10}
rules:
  rules: [{name: limit, service: api, limit: 2000/s}]
traffic:
  - {service: api, rate: 1000/s}
