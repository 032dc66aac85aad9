description: >
  Global fixed and sliding windows, overloaded in one region and then in two. A region spends nothing once its part of a
  fixed window is gone, which must not be taken for a fall in demand.
duration: 60s
topology: {regions: 3}
rules:
  rules:
    - {name: fixed, service: fixed, limit: 1000/5s, algorithm: fixed_window, scope: global}
    - {name: sliding, service: sliding, limit: 1000/5s, algorithm: sliding_window, scope: global}
traffic:
  - {name: fixed, service: fixed, region: r1, rate: 300/s}
  - {name: fixed, service: fixed, region: r2, rate: 100/s, from: 30s}
  - {name: sliding, service: sliding, region: r3, rate: 300/s}
  - {name: sliding, service: sliding, region: r1, rate: 100/s, from: 30s}
expect:
  - {traffic: fixed, from: 10s, admitted: 9900..10000}
  - {traffic: sliding, from: 10s, admitted: 9800..10100}
