description: The leader is killed, and later its successor loses power. Neither hands out a fresh burst.
duration: 30s
topology: {edges: 4}
rules: ../mixed-rules.yaml
traffic:
  - {service: api, dimensions: {tenant: calm}, rate: 600/s}
  - {service: api, dimensions: {tenant: greedy}, rate: 2000/s}
  - {service: login, rate: 200/s}
  - {service: quota, rate: 100/s}
timeline:
  - {at: 5s, for: 3s, kill: leader}
  - {at: 15s, for: 3s, power_off: leader}
