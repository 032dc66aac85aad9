description: >-
  Crowded edges pay for a key from floats while another edge exhausts it. The key then floods them too, and they lose
  the leader with credit in hand.
duration: 30s
rest: 60s
topology: {edges: 3}
rules:
  rules: [{name: user, service: api, per: [user], limit: 1000/s}]
traffic:
  - {name: crowd, service: api, dimensions: {user: "u{1..6000}"}, rate: 3000/s, edges: 1..2}
  - {name: sliver, service: api, dimensions: {user: busy}, rate: 0.6/s, arrivals: steady, edges: 1..2, from: 8s}
  - {service: api, dimensions: {user: busy}, rate: 300% of 1000/s, edges: 3, from: 8s}
  - {service: api, dimensions: {user: busy}, rate: 200% of 1000/s, edges: 1..2, from: 20s}
  - {name: sudden, service: api, dimensions: {user: "s{1..20}"}, rate: 2000/s, edges: 1..2, from: 23990ms}
timeline:
  - {at: 24s, for: 2s, kill: leader}
expect:
  - {traffic: sliver, until: 20s, refused: 0}
  - {traffic: crowd, refused: 0}
  - {traffic: sudden, refused: 0}
