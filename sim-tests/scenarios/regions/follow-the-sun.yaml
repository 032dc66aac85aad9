description: Demand at 80% of a global limit passes smoothly from region to region, a day's worth in three minutes.
duration: 180s
topology: {regions: 3}
rules: {rules: [{name: contract, service: api, limit: 1000/s, scope: global}]}
traffic:
  - {service: api, region: r1, rate: 700/s, ramp_to: 50/s, until: 60s}
  - {service: api, region: r2, rate: 50/s, ramp_to: 700/s, until: 60s}
  - {service: api, region: r3, rate: 50/s, until: 60s}
  - {service: api, region: r1, rate: 50/s, from: 60s, until: 120s}
  - {service: api, region: r2, rate: 700/s, ramp_to: 50/s, from: 60s, until: 120s}
  - {service: api, region: r3, rate: 50/s, ramp_to: 700/s, from: 60s, until: 120s}
  - {service: api, region: r1, rate: 50/s, ramp_to: 700/s, from: 120s}
  - {service: api, region: r2, rate: 50/s, from: 120s}
  - {service: api, region: r3, rate: 700/s, ramp_to: 50/s, from: 120s}
expect:
  - {from: 3s, refused: 0..14}
