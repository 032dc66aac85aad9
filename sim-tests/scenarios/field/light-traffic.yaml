description: One call every 0.4 s from cold, with pauses longer than a grant lives, is never refused.
duration: 60s
rules:
  rules: [{name: limit, service: api, limit: 100/s}]
traffic:
  - {service: api, rate: 150/min, arrivals: steady, until: 10s}
  - {service: api, rate: 150/min, arrivals: steady, from: 14s, until: 20s}
  - {service: api, rate: 150/min, arrivals: steady, from: 50s}
expect:
  - {refused: 0}
