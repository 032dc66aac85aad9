description: Of five reservations of 60 against 100 tokens one passes, and settling charges its true cost once.
duration: 3s
topology: {edges: 5}
rules:
  rules: [{name: tokens, service: llm, unit: tokens, limit: 100/day}]
traffic:
  - {name: reserve, service: llm, costs: {tokens: 60}, count: 5, spread: in_turn}
  - {name: settle, service: llm, adjust: true, costs: {tokens: -15}, count: 1, from: 1s}
expect:
  - {traffic: reserve, admitted: 1}
  - {rule: tokens, used: 45}
