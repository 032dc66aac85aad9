description: The leader's disk hangs. It commits through its followers, and stops before its log can fill its memory.
duration: 50s
topology: {edges: 2}
rules:
  rules: [{name: user, service: api, per: [user], limit: 5/s}]
traffic:
  - {service: api, dimensions: {user: "u{1..50}"}, rate: 50/s}
timeline:
  - {at: 2s, for: 30500ms, slow_disk: {hosts: leader, by: 10m}}
