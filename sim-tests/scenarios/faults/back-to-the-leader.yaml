description: Edges that went through a follower while the leader was out of reach return to it, and wait one round trip again.
duration: 20s
rules:
  rules: [{name: login, service: api, per: [user], limit: 10/hour}]
traffic:
  - {service: api, dimensions: {user: "u{n}"}, rate: 50/s}
timeline:
  - {at: 3s, for: 5s, partition: {between: edges, and: leader}}
expect:
  - {from: 11s, outage: 0, p99_wait: 0.7ms}
