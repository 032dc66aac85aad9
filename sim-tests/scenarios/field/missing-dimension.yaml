description: Requests with no tenant skip the tenant's rule, and the service's cap still applies.
duration: 15s
rules:
  rules:
    - {name: cap, service: api, limit: 100/s}
    - {name: tenant, service: api, per: [tenant], limit: 10/s}
    - {name: login, service: auth, per: [user], limit: 5/min, on_missing: refuse}
traffic:
  - {name: anonymous, service: api, rate: 300/s}
  - {name: nameless, service: auth, count: 3}
  - {name: named, service: auth, dimensions: {user: ann}, count: 3, from: 1s}
expect:
  - {traffic: anonymous, from: 5s, admitted: 980..1020}
  - {traffic: nameless, admitted: 0}
  - {traffic: named, admitted: 3}
