description: A raised limit reaches one region after another, 10 s apart. The last is away at its turn, and catches up.
duration: 45s
topology: {regions: 3, nodes: 1, bake_time: 20s}
rules: {rules: [{name: cap, service: api, limit: 10/s}]}
traffic:
  - {name: first, service: api, region: r1, rate: 40/s}
  - {name: second, service: api, region: r2, rate: 40/s}
  - {name: third, service: api, region: r3, rate: 40/s}
timeline:
  - {at: 2s, enforce: {rules: [{name: cap, service: api, limit: 1000/s}]}}
  - {at: 22s, for: 13s, isolate: r3/nodes}
expect:
  - {traffic: first, from: 6s, refused: 0}
  - {traffic: second, from: 1s, until: 12s, admitted: 0..125}
  - {traffic: second, from: 21s, refused: 0}
  - {traffic: third, from: 1s, until: 35s, admitted: 0..370}
  - {traffic: third, from: 41s, refused: 0}
