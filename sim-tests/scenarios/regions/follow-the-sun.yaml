description: >
  At 80% of a global limit, demand ebbs in one region and rises in the next, by 0.2% of the limit a second. That is
  an hour of the sun's in a minute.
duration: 50s
topology: {regions: 3}
rules: {rules: [{name: contract, service: api, limit: 1000/s, scope: global}]}
traffic:
  - {service: api, region: r1, rate: 600/s, ramp_to: 500/s}
  - {service: api, region: r2, rate: 150/s, ramp_to: 250/s}
  - {service: api, region: r3, rate: 50/s}
