description: A global 300/s at 90% load, split 80/15/5. Its parts are too small for the promise on false blocks.
duration: 40s
topology: {regions: 3}
rules:
  rules: [{name: contract, service: api, limit: 300/s, scope: global}]
traffic:
  - {service: api, region: r1, rate: 216/s}
  - {service: api, region: r2, rate: 2430/min}
  - {service: api, region: r3, rate: 810/min}
