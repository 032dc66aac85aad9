# Uses every key of the format.
rules:
  - name: cap
    service: directory
    limit: 2,000,000/s
  - name: reads
    description: Reads, for each tenant
    service: directory
    api: [GET /v1/users*, GET /v1/*/members]
    per: [tenant]
    unless: {caller: billing}
    limit: 100/s
    burst: 200
  - name: login
    service: auth
    api: POST /login
    per: [user]
    limit: 5/15m
    on_outage: closed
    on_missing: refuse
    hidden: true
  - name: login-address
    service: auth
    per: [ip]
    when:
      - {country: [no, se], version: 1.10}
      - {token: "*"}
    unless: {ip: [10.0.0.0/8]}
    limit: 60/min
    algorithm: sliding_window
    mode: shadow
    regions: [eu]
  - name: crédit-mensuel
    service: llm
    per: [tenant, model]
    unit: tokens
    limit: unlimited
    scope: region
    on_missing: share

templates:
  - {name: free, limits: {reads: 10/s, crédit-mensuel: 5M/month}}
  - {name: enterprise, limits: {reads: {limit: 8000/s, burst: 16k}}}

tenants:
  - {name: 007, template: free}
  - name: 株式会社
    template: enterprise
    overrides: {reads: {limit: 10000/s, scope: global}}

dimensions:
  ip: {type: ip, v4_prefix: 24, v6_prefix: 48}
  user: {fold_case: true}
