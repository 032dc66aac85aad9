description: A tenant's override of 15/s beats the default of 10/s, and the protective cap still binds.
duration: 30s
rules:
  rules:
    - {name: cap, service: api, limit: 20/s}
    - {name: tenant, service: api, per: [tenant], limit: 10/s}
  tenants:
    - {name: big, overrides: {tenant: 15/s}}
    - {name: huge, overrides: {tenant: 50/s}}
traffic:
  - {name: big, service: api, dimensions: {tenant: big}, rate: 60/s, until: 15s}
  - {name: huge, service: api, dimensions: {tenant: huge}, rate: 60/s, from: 17s}
expect:
  - {traffic: big, from: 5s, admitted: 148..152}
  - {traffic: huge, from: 20s, admitted: 198..202}
