description: An emergency override reaches the edges of 3 distant regions within 2 s, with the coordinator and without.
duration: 24s
topology: {regions: 3, wan: 150ms}
rules: {rules: [{name: tenant, service: api, per: [tenant], limit: 1000/s}]}
traffic:
  - {service: api, region: r1, dimensions: {tenant: a}, rate: 20/s}
  - {service: api, region: r2, dimensions: {tenant: a}, rate: 20/s}
  - {service: api, region: r3, dimensions: {tenant: a}, rate: 20/s}
timeline:
  - {at: 2s, override: {rule: tenant, limit: 0/s, ttl: 4s}}
  - {at: 9s, power_off: coordinators}
  - {at: 16s, override: {rule: tenant, limit: 0/s, ttl: 1m}}
expect:
  - {from: 4s, until: 6s, admitted: 0}
  - {from: 7s, until: 16s, refused: 0}
  - {from: 18s, admitted: 0}
