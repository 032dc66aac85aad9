description: A shadow limit of 1/min changes no verdict of an enforced 5/min.
duration: 3s
rules:
  rules:
    - {name: enforced, service: api, limit: 5/min}
    - {name: trial, service: api, limit: 1/min, mode: shadow}
traffic:
  - {service: api, rate: 5/s, arrivals: steady, count: 10}
expect:
  - {admitted: 5}
