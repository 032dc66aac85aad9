description: Three times a global limit, unevenly in all of 5 regions. Together they admit the limit.
duration: 15s
topology: {regions: 5}
rules: {rules: [{name: contract, service: api, limit: 1000/s, scope: global}]}
traffic:
  - {service: api, region: r1, rate: 200/s}
  - {service: api, region: r2, rate: 400/s}
  - {service: api, region: r3, rate: 600/s}
  - {service: api, region: r4, rate: 800/s}
  - {service: api, region: r5, rate: 1000/s}
