description: With no coordinator and no link between two regions, an override gets across by way of the third.
duration: 12s
topology: {regions: 3}
rules: {rules: [{name: tenant, service: api, limit: 1000/s}]}
traffic:
  - {service: api, region: r1, rate: 20/s}
  - {service: api, region: r2, rate: 20/s}
  - {service: api, region: r3, rate: 20/s}
timeline:
  - {at: 1s, kill: coordinators}
  - {at: 1s, partition: {between: r1, and: r2, one_way: true}}
  - {at: 6s, override: {rule: tenant, limit: 0/s, ttl: 1m}}
expect:
  - {from: 8s, admitted: 0}
