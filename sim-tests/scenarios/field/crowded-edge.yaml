description: On edges crowded with slight keys, which go unreported, a key that turns busy is held to its limit.
duration: 22s
rest: 60s
topology: {edges: 2}
rules:
  rules: [{name: user, service: api, per: [user], limit: 1000/s}]
traffic:
  - {name: crowd, service: api, dimensions: {user: "u{n}"}, rate: 3600/s, until: 12s}
  - {service: api, dimensions: {user: busy}, rate: 1/s, from: 4s, until: 8s}
  - {service: api, dimensions: {user: busy}, rate: 300% of 1000/s, from: 8s}
timeline:
  - {at: 5s, for: 2s, isolate: edge-1}
expect:
  # Without floats, the edge that is cut off would decide every one of them by on_outage.
  - {traffic: crowd, from: 5s, until: 7s, outage: 0, refused: 0}
