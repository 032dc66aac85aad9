description: >
  Regions freeze for just over their leader lease while shares are on the move. Raft then refuses some entries of a
  leader that stays in office, and no parcel may be taken twice for that.
duration: 30s
topology: {regions: 3}
rules: {rules: [{name: contract, service: api, limit: 300/s, scope: global}]}
traffic:
  - {service: api, region: r1, rate: 20/s, ramp_to: 400/s}
  - {service: api, region: r2, rate: 400/s, ramp_to: 20/s}
  - {service: api, region: r3, rate: 100/s}
timeline:
  - {at: 2s, for: 1200ms, pause: r1/nodes, repeat: {every: 3100ms, times: 8}}
  - {at: 3s, for: 1200ms, pause: r2/nodes, repeat: {every: 3300ms, times: 8}}
