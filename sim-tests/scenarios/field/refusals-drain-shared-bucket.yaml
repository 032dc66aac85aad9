description: A user's refused requests do not spend the organisation's tokens, so each of two users gets five.
duration: 2s
rules:
  rules:
    - {name: user, service: api, per: [user], limit: 5/min}
    - {name: organisation, service: api, limit: 10/min}
traffic:
  - {name: a, service: api, dimensions: {user: a}, count: 8}
  - {name: b, service: api, dimensions: {user: b}, count: 5, from: 1s}
expect:
  - {traffic: a, admitted: 5}
  - {traffic: b, admitted: 5}
targets:
  cold_key_wait: {at_most: 3ms, because: a whole tiny limit is taken in one instant and only one token can go ahead of the commit}
