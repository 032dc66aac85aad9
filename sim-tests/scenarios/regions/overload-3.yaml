description: Three times a global limit, unevenly in all of 3 regions. Together they admit the limit.
duration: 15s
topology: {regions: 3}
rules: {rules: [{name: contract, service: api, limit: 1000/s, scope: global}]}
traffic:
  - {service: api, region: r1, rate: 500/s}
  - {service: api, region: r2, rate: 1000/s}
  - {service: api, region: r3, rate: 1500/s}
