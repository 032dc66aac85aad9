description: Fifty edges take grants, idle for a minute and then all fire, without overshooting.
duration: 76s
topology: {edges: 50}
rules:
  rules: [{name: limit, service: api, limit: 1000/s}]
traffic:
  - {service: api, rate: 900/s, until: 4s}
  - {service: api, count: 5000, from: 64s}
  - {service: api, rate: 3000/s, from: 64s}
targets:
  cold_key_wait:
    at_most: 10ms
    because: 5,000 requests arrive in one instant, and take more than can go ahead of the commit
