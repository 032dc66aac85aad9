description: The example rules, with one tenant at three times its limit while the leader is killed.
duration: 30s
topology:
  nodes: 3
  edges: 4
  round_trip: 0.5ms
rules: ../../../cluster/rules/directory.yaml
traffic:
  - name: greedy
    service: directory
    api: GET /v1/users
    dimensions: {tenant: fabrikam}
    rate: 500/s
    ramp_to: 3000/s
  - name: billing
    service: directory
    api: GET /v1/users
    dimensions: {tenant: fabrikam, caller: billing}
    rate: 200/s
timeline:
  - {at: 15s, for: 5s, kill: leader}
expect:
  - {traffic: billing, refused: 0}
targets:
  shortfall: {at_most: 2%, because: the refill of the last 0.1 s is on its way to the edges when a healthy stretch ends}
