# The rules that the scenarios in faults/ share: an open limit, a closed one and a quota.
rules:
  - {name: tenant, service: api, per: [tenant], limit: 1000/s}
  - {name: login, service: login, limit: 100/s, on_outage: closed}
  - {name: quota, service: quota, limit: 1M/day}
