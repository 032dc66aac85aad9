description: The share of a limit with a tiny burst leaves two regions whose edges still hold its tokens.
duration: 14s
topology: {regions: 3, nodes: 1, edges: 1}
rules: {rules: [{name: contract, service: api, limit: 500/s, burst: 50, scope: global}]}
traffic:
  - {service: api, region: r2, rate: 500/s, until: 4s}
  - {service: api, region: r3, rate: 500/s, until: 4s}
  - {service: api, region: r1, rate: 1000/s, from: 4s, until: 8s}
  - {service: api, region: r2, rate: 1000/s, from: 8s}
