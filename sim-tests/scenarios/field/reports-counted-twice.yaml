description: With reports lost and sent again, ten of 10/hour pass and usage reads ten.
duration: 30s
rules:
  rules: [{name: hourly, service: api, limit: 10/hour, on_outage: closed}]
traffic:
  - {service: api, rate: 1/s, arrivals: steady, spread: in_turn}
timeline:
  # Each reset lands just after a request, when the leader has decided and its answer is on the way.
  - {at: 0.7ms, repeat: {every: 2s, times: 8}, disconnect: edges}
  - {at: 3s, for: 12s, lose: {hosts: edges, by: 20%}}
expect:
  - {admitted: 10, rule: hourly, used: 10}
