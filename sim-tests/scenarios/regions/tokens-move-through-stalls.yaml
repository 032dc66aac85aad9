description: >
  Three regions compete for the single tokens of several keys, so parcels are always on the move. Meanwhile each one's
  nodes stall for longer than the leader lease.
duration: 25s
topology: {regions: 3, edges: 1}
rules: {rules: [{name: small, service: api, per: [tenant], limit: 1/s, scope: global}]}
traffic:
  - {service: api, region: r1, dimensions: {tenant: "t{1..4}"}, rate: 2/s}
  - {service: api, region: r2, dimensions: {tenant: "t{1..4}"}, rate: 2/s}
  - {service: api, region: r3, dimensions: {tenant: "t{1..4}"}, rate: 2/s}
timeline:
  - {at: 2s, for: 700ms, delay: {hosts: r1/nodes, by: 600ms}, repeat: {every: 2700ms, times: 8}}
  - {at: 3s, for: 700ms, pause: r2/nodes, repeat: {every: 2900ms, times: 7}}
  - {at: 3s, for: 2600ms, delay: {hosts: r3/nodes, by: 2s}, repeat: {every: 5100ms, times: 4}}
