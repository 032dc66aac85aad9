description: Calling every millisecond does not stop the refill of 10 per 30 s, which is one token every 3 s.
duration: 32s
rules:
  rules: [{name: limit, service: api, limit: 10/30s}]
traffic:
  - {service: api, rate: 1000/s, arrivals: steady}
expect:
  - {admitted: 20}
  - {from: 1500ms, until: 4500ms, admitted: 1}
  - {from: 28500ms, until: 31500ms, admitted: 1}
