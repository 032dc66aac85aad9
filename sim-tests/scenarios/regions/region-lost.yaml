description: The busiest region is lost, and its traffic goes to another. Its share stays reserved until it is evicted.
duration: 35s
topology: {regions: 3}
rules: {rules: [{name: contract, service: api, limit: 1000/s, scope: global}]}
traffic:
  - {service: api, region: r3, rate: 800/s, until: 8s}
  - {name: moved, service: api, region: r1, rate: 800/s, from: 8s}
timeline:
  - {at: 8s, power_off: r3}
  - {at: 20s, evict: r3}
expect:
  - {traffic: moved, from: 10s, until: 20s, admitted: 0..500}
  - {traffic: moved, from: 32s, refused: 0}
