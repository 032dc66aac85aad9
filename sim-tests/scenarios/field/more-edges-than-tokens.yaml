description: 5/s over 50 overloaded edges admits about 5/s, neither none nor one for each edge.
duration: 20s
topology: {edges: 50}
rules:
  rules: [{name: limit, service: api, limit: 5/s}]
traffic:
  - {service: api, rate: 200/s}
expect:
  - {from: 10s, admitted: 49..51}
