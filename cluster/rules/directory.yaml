# yaml-language-server: $schema=../../docs/rules.schema.json
#
# A directory service that many tenants share. docs/rules.md describes the format.

rules:
  # Protects the service: one bucket in each region.
  - name: directory-cap
    service: directory
    limit: 2000000/s

  # One bucket for each tenant.
  - name: directory-tenant
    service: directory
    api: GET /v1/users*
    per: [tenant]
    unless: {caller: billing}      # throttling a tenant never touches Billing
    limit: 100/s                   # for a tenant with no template or override

  - name: billing-to-directory
    service: directory
    when: {caller: billing}
    limit: 50000/s

templates:
  - {name: free, limits: {directory-tenant: 10/s}}
  - {name: standard, limits: {directory-tenant: 1000/s}}
  - {name: premium, limits: {directory-tenant: 5000/s}}
  - {name: enterprise, limits: {directory-tenant: {limit: 8000/s, burst: 16000}}}

tenants:
  - {name: tailspin, template: free}
  - {name: fabrikam, template: standard}
  - {name: northwind, template: premium}
  - name: contoso
    template: enterprise
    overrides: {directory-tenant: {limit: 10000/s, scope: global}}
