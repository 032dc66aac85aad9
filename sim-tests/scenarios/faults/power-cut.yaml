description: Every machine loses power twice. A drained 10/hour still refuses, and no acknowledged write is lost.
duration: 25s
rules:
  rules: [{name: hourly, service: api, limit: 10/hour, on_outage: closed}]
traffic:
  - {service: api, rate: 5/s, arrivals: steady, spread: in_turn}
timeline:
  - {at: 5s, for: 1s, repeat: {every: 7s, times: 2}, power_off: all}
expect:
  - {admitted: 10, rule: hourly, used: 10}
