description: >
  All the traffic moves at once to a quiet region, with 5 regions as far apart as they come. Two seconds later that
  region admits 95% of the limit.
duration: 20s
topology: {regions: 5, wan: 150ms}
rules: {rules: [{name: contract, service: api, limit: 1000/s, scope: global}]}
traffic:
  - {service: api, region: r1, rate: 720/s, until: 10s}
  - {service: api, region: r2, rate: 135/s, until: 10s}
  - {service: api, region: r3, rate: 45/s, until: 10s}
  - {name: moved, service: api, region: r5, rate: 950/s, arrivals: steady, from: 10s}
expect:
  - {traffic: moved, from: 12s, refused: 0}
