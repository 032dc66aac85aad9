description: A refund at zero gives one token, and a refund at full gives none above the burst.
duration: 5s
rules:
  rules: [{name: hourly, service: api, limit: 5/hour}]
traffic:
  - {service: api, adjust: true, cost: -1, count: 1, edges: 1}
  - {name: drain, service: api, count: 8, from: 1s}
  - {service: api, adjust: true, cost: -1, count: 1, from: 2s, edges: 1}
  - {name: after, service: api, count: 3, from: 3s, edges: 2}
expect:
  - {traffic: drain, admitted: 5}
  - {traffic: after, admitted: 1}
targets:
  cold_key_wait: {at_most: 3ms, because: a whole tiny limit is taken in one instant and only one token can go ahead of the commit}
