description: >
  The leader's last entry commits only after its followers are back. Windows must still turn on time afterwards.
duration: 30s
rules:
  rules: [{name: window, service: api, limit: 1000/5s, algorithm: fixed_window}]
traffic:
  - {service: api, rate: 180/s, arrivals: steady}
timeline:
  - {at: 6s, for: 2s, power_off: followers}
expect:
  - {refused: 0}
