description: A drained key is still refused after more keys have passed than an edge's table holds.
duration: 20s
topology: {edges: 1, max_wallets: 100}
rules:
  rules: [{name: user, service: api, per: [user], limit: 5/hour}]
traffic:
  - {name: first, service: api, dimensions: {user: a}, count: 8}
  - {service: api, dimensions: {user: "u{n}"}, rate: 200/s, from: 1s, until: 18s}
  - {name: again, service: api, dimensions: {user: a}, count: 3, from: 19s}
expect:
  - {traffic: first, admitted: 5}
  - {traffic: again, admitted: 0}
