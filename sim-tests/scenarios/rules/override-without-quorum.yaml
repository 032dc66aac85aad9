description: With no quorum, a node still takes an override and passes it to the edges that reach it.
duration: 25s
rules:
  rules: [{name: limit, service: api, limit: 1000/s}]
traffic:
  - {service: api, rate: 200/s}
timeline:
  - {at: 4s, for: 10s, kill: [leader, follower]}
  - {at: 7s, override: {rule: limit, limit: 0/s, ttl: 1h}}
expect:
  - {until: 7s, refused: 0}
  - {from: 9s, admitted: 0}
