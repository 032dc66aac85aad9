description: A monthly quota is never exceeded, and starts afresh at midnight UTC on the first.
duration: 30s
start: 2028-02-29T23:59:45Z
topology: {edges: 10}
rules:
  rules: [{name: monthly, service: api, limit: 5000/month}]
traffic:
  - {service: api, rate: 600/s}
expect:
  - {until: 14990ms, admitted: 5000}
  - {from: 14990ms, admitted: 5000}
  - {rule: monthly, used: 5000}
targets:
  waited:
    at_most: 50%
    because: edges hold 0.1% of what remains of a quota, which here is less than a token each
