description: With the whole cluster blackholed, 99% of requests wait under a millisecond.
duration: 25s
topology: {edges: 4}
rules:
  rules: [{name: tenant, service: api, per: [tenant], limit: 1000/s}]
traffic:
  - {service: api, dimensions: {tenant: known}, rate: 500/s}
  - {service: api, dimensions: {tenant: "new-{n}"}, rate: 100/s, from: 5s, until: 20s}
timeline:
  - {at: 5s, for: 15s, isolate: nodes}
expect:
  - {from: 5s, until: 20s, p99_wait: 1ms, refused: 0, unanswered: 0}
