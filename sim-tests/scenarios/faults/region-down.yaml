description: Every node is down for longer than a closed share lives. Open rules go on, and closed ones refuse.
duration: 55s
topology: {edges: 2}
rules: ../mixed-rules.yaml
traffic:
  - {name: open, service: api, dimensions: {tenant: calm}, rate: 300/s}
  - {name: closed, service: login, rate: 50/s}
timeline:
  - {at: 5s, for: 40s, kill: nodes}
expect:
  - {traffic: open, refused: 0}
  - {traffic: closed, from: 6s, until: 25s, admitted: 850..}
  - {traffic: closed, from: 40s, until: 45s, admitted: 0}
  - {from: 48s, refused: 0, outage: 0}
