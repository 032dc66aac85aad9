# Both window algorithms, each against its own exact reference. Cells are named like windows/fixed-100s-10e-95-even.
template: |
  description: A ${algorithm} of ${limit} on ${edges} edge(s) at ${load} load, ${about}.
  duration: ${duration}
  start: 2027-01-15T12:00:00.4Z
  topology: {edges: ${edges}}
  rules:
    rules: [{name: limit, service: api, limit: ${limit}, algorithm: ${algorithm}}]
  traffic: [{service: api, rate: ${load} of ${limit}, ${shape}}]

axes:
  - fixed: {algorithm: fixed_window}
    sliding: {algorithm: sliding_window}

  - 10min: {limit: 10/min, duration: 4m}
    100s: {limit: 100/s, duration: 20s}
    10k10s: {limit: 10000/10s, duration: 35s}

  - 1e: {edges: 1}
    10e: {edges: 10}

  - "50": {load: 50%}
    "95": {load: 95%}
    "300": {load: 300%}

  - even: {about: spread evenly, shape: "spread: even"}
    hopping: {about: hopping to another edge every 2 s, shape: "spread: 10%, move_every: 2s"}

targets:
  - {promise: overshoot, at_most: 1%}
  - cells: fixed 100s 10e 95 even
    promise: waited_near_limit
    at_most: 8%
    because: only an ask can tell which of ten edges gets each of a window's last ten tokens
  - cells: sliding 100s 10e 95 even
    promise: waited_near_limit
    at_most: 70%
    because: at 95% load it has about five tokens to spare at any time, too few for ten edges to hold one each
  - cells: sliding 100s 10e 300 even
    promise: shortfall
    at_most: 3%
    because: the token that each edge holds as a one-second window ends is lost
