description: The busiest region is cut off. It keeps its share, so nothing is refused, and nobody else gets that share.
duration: 40s
topology: {regions: 3}
rules: {rules: [{name: contract, service: api, limit: 1000/s, scope: global}]}
traffic:
  - {name: busy, service: api, region: r1, rate: 720/s}
  - {service: api, region: r2, rate: 135/s}
  - {name: surge, service: api, region: r3, rate: 1000/s, from: 15s, until: 25s}
timeline:
  - {at: 10s, for: 20s, isolate: r1}
expect:
  - {traffic: busy, from: 3s, refused: 0}
