description: A global 10/min is overloaded in three of 5 regions for ten minutes. It moves as whole tokens.
duration: 10m
topology: {regions: 5, nodes: 1, edges: 1}
rules: {rules: [{name: small, service: api, limit: 10/min, scope: global}]}
traffic:
  - {name: first, service: api, region: r1, rate: 1/s}
  - {name: second, service: api, region: r2, rate: 1/s}
  - {name: third, service: api, region: r3, rate: 1/s}
expect:
  - {admitted: 100..110}
  - {traffic: first, admitted: 20..}
  - {traffic: second, admitted: 20..}
  - {traffic: third, admitted: 20..}
