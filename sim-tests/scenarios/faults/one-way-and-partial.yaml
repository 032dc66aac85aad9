description: The leader can send but not hear; then it loses one follower only; then edges lose only the leader.
duration: 35s
topology: {edges: 4}
rules: ../mixed-rules.yaml
traffic:
  - {service: api, dimensions: {tenant: calm}, rate: 600/s}
  - {service: api, dimensions: {tenant: greedy}, rate: 2000/s}
  - {service: login, rate: 200/s}
  - {service: quota, rate: 100/s}
timeline:
  - {at: 5s, for: 4s, partition: {between: followers, and: leader, one_way: true}}
  - {at: 12s, for: 4s, partition: {between: leader, and: follower}}
  - {at: 19s, for: 5s, partition: {between: leader, and: edges}}
