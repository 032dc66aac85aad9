description: >
  At 80% of a global limit, demand ebbs in one region and rises in the next, by 1.1% of the limit a second. That is
  half a day of the sun's in a minute.
duration: 50s
topology: {regions: 3}
rules: {rules: [{name: contract, service: api, limit: 1000/s, scope: global}]}
traffic:
  - {service: api, region: r1, rate: 650/s, ramp_to: 100/s}
  - {service: api, region: r2, rate: 100/s, ramp_to: 650/s}
  - {service: api, region: r3, rate: 50/s}
