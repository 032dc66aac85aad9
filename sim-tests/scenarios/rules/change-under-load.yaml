description: Under load, a limit is raised, lowered and overridden. Each reaches all edges in 250 ms.
duration: 32s
topology: {edges: 10}
rules:
  rules: [{name: limit, service: api, limit: 100/s}]
traffic:
  - {service: api, rate: 500/s}
timeline:
  - {at: 5s, enforce: {rules: [{name: limit, service: api, limit: 1000/s}]}}
  - {at: 10s, enforce: {rules: [{name: limit, service: api, limit: 200/s}]}}
  - {at: 20s, override: {rule: limit, disable: true, ttl: 3s}}
expect:
  - {from: 5250ms, until: 10s, refused: 0}
  - {from: 12s, until: 20s, admitted: 1550..1650}
  - {from: 20250ms, until: 23s, refused: 0}
  - {from: 25s, admitted: 1350..1450}
