description: Under a shadow limit of 10/hour all of 100 requests pass, and would-throttle reads 90.
duration: 11s
rules:
  rules: [{name: trial, service: api, limit: 10/hour, mode: shadow}]
traffic:
  - {service: api, rate: 10/s, arrivals: steady, count: 100}
expect:
  - {admitted: 100, rule: trial, would_throttle: 90}
