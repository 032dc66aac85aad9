description: A flood of distinct keys stays under the caps of nodes and edges, and its memory is given back.
duration: 6s
rest: 60s
topology: {max_buckets_per_rule: 1000, max_wallets: 1000}
rules:
  rules: [{name: user, service: api, per: [user], limit: 100000/min}]
traffic:
  - {service: api, dimensions: {user: "u{n}"}, rate: 3000/s}
