description: A thousand edges share one limit, first at 90% load and then overloaded.
duration: 20s
topology: {edges: 1000}
rules:
  rules: [{name: limit, service: api, limit: 20000/s}]
traffic:
  - {service: api, rate: 18000/s, until: 8s}
  - {service: api, rate: 40000/s, from: 8s}
targets:
  overshoot: {at_most: 1%}
