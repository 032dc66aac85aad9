description: An override that raised a limit expires while there is no leader, and the old limit binds again.
duration: 30s
topology: {edges: 4}
rules:
  rules: [{name: limit, service: api, limit: 200/s}]
traffic:
  - {service: api, rate: 800/s}
timeline:
  - {at: 2s, override: {rule: limit, multiply: 5, ttl: 6s}}
  - {at: 7800ms, for: 4s, isolate: leader}
expect:
  - {from: 2250ms, until: 7800ms, refused: 0}
  - {from: 8050ms, until: 18050ms, admitted: 1800..2310}
