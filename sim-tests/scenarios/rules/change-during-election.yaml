description: A limit is lowered just as the leader dies. The write is retried, lands once, and is enforced.
duration: 25s
topology: {edges: 4}
rules:
  rules: [{name: limit, service: api, limit: 1000/s}]
traffic:
  - {service: api, rate: 500/s}
timeline:
  - {at: 5s, enforce: {rules: [{name: limit, service: api, limit: 100/s}]}}
  - {at: 5000.5ms, for: 4s, power_off: leader}
expect:
  - {from: 10s, until: 20s, admitted: 970..1030}
