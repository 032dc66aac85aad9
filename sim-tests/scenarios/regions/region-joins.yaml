description: A fourth region joins under overload. It gets the rules and its part of a rate, and a quota stays exact.
duration: 35s
topology: {regions: 4, founders: 3}
rules:
  rules:
    - {name: contract, service: api, limit: 1000/s, scope: global}
    - {name: monthly, service: quota, limit: 2000/month}
traffic:
  - {service: api, region: r1, rate: 1000/s}
  - {name: new, service: api, region: r4, rate: 1000/s, from: 15s}
  - {name: quota, service: quota, region: r2, rate: 100/s, until: 12s}
  - {name: quota, service: quota, region: r4, rate: 100/s, from: 15s}
timeline:
  - {at: 8s, join: r4}
expect:
  - {traffic: new, from: 25s, admitted: 4400..5400}
  - {traffic: quota, admitted: 2000}
