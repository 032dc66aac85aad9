description: Both window algorithms keep their bounds through an election and a cut-off edge.
duration: 40s
topology: {edges: 4}
rules:
  rules:
    - {name: fixed, service: fixed, limit: 1000/5s, algorithm: fixed_window}
    - {name: sliding, service: sliding, limit: 1000/5s, algorithm: sliding_window}
traffic:
  - {service: fixed, rate: 500/s}
  - {service: sliding, rate: 500/s}
timeline:
  - {at: 6s, for: 3s, power_off: leader}
  - {at: 11s, for: 6s, isolate: edge-1}
