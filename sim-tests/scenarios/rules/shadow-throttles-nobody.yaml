description: A change from 10000/s to 100/s goes to shadow under load, and throttles nobody.
duration: 12s
topology: {edges: 4}
rules:
  rules: [{name: limit, service: api, limit: 10000/s}]
traffic:
  - {service: api, rate: 2000/s, arrivals: steady}
timeline:
  - {at: 4s, shadow: {rules: [{name: limit, service: api, limit: 100/s}]}}
expect:
  - {refused: 0}
  # Of the 16,000 requests after the change, 100/s and its burst leave 15,100. The count is to be within 2%.
  - {rule: limit, would_throttle: 14800..15400}
