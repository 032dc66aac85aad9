# The accuracy matrix: one healthy region, with every combination of the axes below.
# A cell is named by its values, like matrix/100s-10e-95-hopping.
template: |
  description: ${limit} on ${edges} edge(s) at ${load} load, ${about}.
  duration: ${duration}
  topology: {edges: ${edges}}
  rules:
    rules: ${rules}
  traffic: ${traffic}

axes:
  # `fifth` and `tenfold` are of the limit. A flash crowd arrives at `crowd_at`.
  - 10min: {limit: 10/min, fifth: 2/min, tenfold: 100/min, duration: 5m, crowd_at: 1m}
    100s: {limit: 100/s, fifth: 20/s, tenfold: 1000/s, duration: 30s, crowd_at: 6s}
    10ks: {limit: 10000/s, fifth: 2000/s, tenfold: 100000/s, duration: 24s, crowd_at: 4s}

  - 1e: {edges: 1}
    10e: {edges: 10}
    100e: {edges: 100}

  - "50": {load: 50%}
    "95": {load: 95%}
    "300": {load: 300%}

  - even:
      about: spread evenly
      rules: &one "[{name: limit, service: api, limit: ${limit}}]"
      traffic: "[{service: api, rate: ${load} of ${limit}}]"
    skewed:
      about: skewed, so that the k-th edge gets 1/k of the first's
      rules: *one
      traffic: "[{service: api, rate: ${load} of ${limit}, spread: skewed}]"
    hopping:
      about: on a tenth of the edges and hopping to others every 2 s
      rules: *one
      traffic: "[{service: api, rate: ${load} of ${limit}, spread: 10%, move_every: 2s}]"
    flash:
      about: arriving all at once after a trickle
      rules: *one
      traffic: >-
        [{service: api, rate: 2% of ${limit}, until: ${crowd_at}},
        {service: api, rate: ${load} of ${limit}, from: ${crowd_at}}]
    spike:
      about: with each second's worth sent within 20 ms
      rules: *one
      traffic: "[{service: api, rate: ${load} of ${limit}, arrivals: steady, burst: {every: 1s, within: 20ms}}]"
    cap:
      about: from five tenants, where the cap on all of them binds
      rules: >-
        [{name: cap, service: api, limit: ${limit}},
        {name: tenant, service: api, per: [tenant], limit: ${limit}}]
      traffic: "[{service: api, dimensions: {tenant: 't{1..5}'}, rate: ${load} of ${limit}}]"
    tenant:
      about: from one tenant whose own rule binds, beside a quiet one and under a cap
      rules: >-
        [{name: cap, service: api, limit: ${tenfold}},
        {name: tenant, service: api, per: [tenant], limit: ${limit}}]
      traffic: >-
        [{service: api, dimensions: {tenant: busy}, rate: ${load} of ${limit}},
        {service: api, dimensions: {tenant: quiet}, rate: ${fifth}}]

targets:
  - {promise: overshoot, at_most: 1%}
