description: A global sliding window, overloaded in one region and then in two.
duration: 60s
topology: {regions: 3}
rules:
  rules:
    - {name: sliding, service: sliding, limit: 1000/5s, algorithm: sliding_window, scope: global}
traffic:
  - {service: sliding, region: r3, rate: 300/s}
  - {service: sliding, region: r1, rate: 100/s, from: 30s}
expect:
  - {from: 10s, admitted: 9500..10100}
