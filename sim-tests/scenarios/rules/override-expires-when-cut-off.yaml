description: An override that blocks one tenant expires on time, on edges that can reach no node.
duration: 25s
rules:
  rules: [{name: tenant, service: api, per: [tenant], limit: 1000/s}]
traffic:
  - {name: blocked, service: api, dimensions: {tenant: a}, rate: 100/s}
  - {name: other, service: api, dimensions: {tenant: b}, rate: 100/s}
timeline:
  - {at: 4s, override: {rule: tenant, key: {tenant: a}, limit: 0/s, ttl: 6s}}
  - {at: 6s, for: 12s, isolate: edges}
expect:
  - {traffic: blocked, from: 4250ms, until: 10s, admitted: 0}
  - {traffic: blocked, from: 10050ms, refused: 0}
  - {traffic: other, refused: 0}
