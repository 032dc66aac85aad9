description: 90% of a global limit, split 80/15/5 among 5 regions. Once the shares have settled nothing is refused.
duration: 35s
topology: {regions: 5}
rules: {rules: [{name: contract, service: api, limit: 1000/s, scope: global}]}
traffic:
  - {service: api, region: r1, rate: 720/s}
  - {service: api, region: r2, rate: 135/s}
  - {service: api, region: r3, rate: 45/s}
