description: A tenant that uses one of 3 regions spends all of a monthly quota there, and then has none anywhere.
duration: 30s
topology: {regions: 3}
rules: {rules: [{name: monthly, service: api, limit: 10000/month}]}
traffic:
  - {name: home, service: api, region: r2, rate: 500/s, arrivals: steady}
  - {name: later, service: api, region: r1, rate: 20/s, from: 27s}
expect:
  - {traffic: home, admitted: 10000}
  - {traffic: home, until: 19s, refused: 0}
  - {traffic: later, admitted: 0}
  - {rule: monthly, used: 10000}
