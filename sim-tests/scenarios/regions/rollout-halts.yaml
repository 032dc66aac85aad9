description: A limit with a typo throttles the first region, so the rollout halts and the others never get it.
duration: 60s
topology: {regions: 3, nodes: 1, bake_time: 30s}
rules: {rules: [{name: cap, service: api, limit: 1000/s}]}
traffic:
  - {name: first, service: api, region: r1, rate: 40/s}
  - {name: others, service: api, region: r2, rate: 40/s}
  - {name: others, service: api, region: r3, rate: 40/s}
timeline:
  - {at: 15s, enforce: {rules: [{name: cap, service: api, limit: 10/s}]}}
expect:
  - {traffic: first, from: 20s, admitted: 0..410}
  - {traffic: others, refused: 0}
