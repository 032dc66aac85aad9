description: One tenant at three times its limit and one at half of it, small enough to run on real processes too.
duration: 15s
rules:
  rules: [{name: tenant, service: api, per: [tenant], limit: 100/s}]
traffic:
  - {name: greedy, service: api, dimensions: {tenant: greedy}, rate: 300/s}
  - {name: calm, service: api, dimensions: {tenant: calm}, rate: 50/s}
expect:
  - {traffic: calm, refused: 0}
