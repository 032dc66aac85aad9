description: Raising 10/hour to 15/hour frees a refused caller at once, and keeps the ten that were spent.
duration: 10s
rules:
  rules: [{name: hourly, service: api, limit: 10/hour}]
traffic:
  - {service: api, rate: 20/s, arrivals: steady}
timeline:
  - {at: 5s, enforce: {rules: [{name: hourly, service: api, limit: 15/hour}]}}
expect:
  - {until: 5s, admitted: 10}
  - {from: 5s, until: 5600ms, admitted: 5}
  - {admitted: 15}
