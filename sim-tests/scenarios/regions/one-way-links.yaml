description: Links fail one way while an overload on a closed rule goes from region to region.
duration: 40s
topology: {regions: 3}
rules: {rules: [{name: contract, service: api, limit: 1000/s, scope: global, on_outage: closed}]}
traffic:
  - {service: api, region: r1, rate: 1500/s, until: 9s}
  - {service: api, region: r2, rate: 1500/s, from: 8s, until: 20s}
  - {name: last, service: api, region: r3, rate: 1500/s, from: 19s}
timeline:
  - {at: 9200ms, for: 6s, partition: {between: r1/nodes, and: coordinators, one_way: true}}
  - {at: 20300ms, for: 5s, partition: {between: coordinators, and: r3/nodes, one_way: true}}
expect:
  - {traffic: last, from: 35s, admitted: 4750..}
