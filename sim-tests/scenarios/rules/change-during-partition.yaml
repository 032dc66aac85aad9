description: An edge that is cut off keeps the old rule, and takes the new one when it is back.
duration: 25s
rules:
  rules: [{name: limit, service: api, limit: 1000/s}]
traffic:
  - {name: cut-off, service: api, rate: 200/s, edges: 1}
  - {name: connected, service: api, rate: 200/s, edges: 2}
timeline:
  - {at: 5s, for: 8s, isolate: edge-1}
  - {at: 7s, enforce: {rules: [{name: limit, service: api, limit: 0/s}]}}
expect:
  - {traffic: connected, from: 7250ms, admitted: 0}
  - {traffic: cut-off, until: 13s, refused: 0}
  - {traffic: cut-off, from: 16s, admitted: 0}
