description: A hundred edges are killed while a monthly quota is spent, and under 1% of it is lost.
duration: 40s
topology: {edges: 10}
rules:
  rules: [{name: monthly, service: api, limit: 100000/month}]
traffic:
  - {service: api, rate: 3000/s}
timeline:
  - {at: 2s, for: 100ms, repeat: {every: 2s, times: 10}, kill: edge-1..5}
  - {at: 3s, for: 100ms, repeat: {every: 2s, times: 10}, kill: edge-6..10}
expect:
  - {admitted: 99001..100000}
