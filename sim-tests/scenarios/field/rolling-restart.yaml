description: Every node and edge is stopped and started in turn under load, and no request is lost or refused.
duration: 30s
topology: {edges: 3}
rules:
  rules: [{name: limit, service: api, limit: 1000/s}]
traffic:
  - {service: api, rate: 500/s}
timeline:
  - {at: 4s, for: 2s, stop: node-1}
  - {at: 8s, for: 2s, stop: node-2}
  - {at: 12s, for: 2s, stop: node-3}
  - {at: 16s, for: 2s, stop: edge-1}
  - {at: 19s, for: 2s, stop: edge-2}
  - {at: 22s, for: 2s, stop: edge-3}
expect:
  - {refused: 0, unanswered: 0}
