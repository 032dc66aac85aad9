# docs/runbook.md has an entry for each alert.
# Every node has the same totals for the region, so take their max, never their sum.
groups:
  - name: allot-region
    rules:
      - alert: AllotNoLeader
        expr: >-
          count by (region) (up{job="allot-node"})
          unless count by (region) (allot_node_is_leader == 1)
        for: 1m
        labels: { severity: page }
        annotations:
          summary: Region {{ $labels.region }} has no leader, so its edges decide by on_outage.
          action: Run `allot cluster status`, and bring back a majority of the nodes.

      - alert: AllotNodeDown
        expr: up{job="allot-node"} == 0 or allot_node_has_leader == 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: Node {{ $labels.instance }} is down or cut off, so the region can bear one failure fewer.
          action: Read its log, then restart or replace it.

      - alert: AllotFrequentElections
        expr: max by (region) (changes(allot_node_raft_term[15m])) > 3
        labels: { severity: ticket }
        annotations:
          summary: Region {{ $labels.region }} keeps electing leaders.
          action: Look for a slow disk, a starved CPU or packet loss between the nodes.

      - alert: AllotLastingDebt
        expr: max by (region) (min_over_time(allot_node_debt_tokens[10m])) > 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Buckets in region {{ $labels.region }} stay below zero, so more is spent than their limits allow.
          action: Look for estimates that /v1/adjust keeps raising, or edges that keep losing contact.

  - name: allot-edges
    rules:
      - alert: AllotEdgeHasNoRules
        expr: allot_edge_has_rules == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: Edge {{ $labels.instance }} has no rules, and admits everything.
          action: Check its --addr and its credentials.

      - alert: AllotEdgeCutOff
        expr: allot_edge_rules_age_seconds > 60
        labels: { severity: ticket }
        annotations:
          summary: Edge {{ $labels.instance }} has had no leader for over a minute, so its rules may be out of date.
          action: If other edges are well, check the network between this one and the nodes.

      - alert: AllotOutageDecisions
        expr: >-
          sum by (region) (rate(allot_edge_outage_decisions_total[5m]))
          / sum by (region) (rate(allot_edge_requests_total[5m])) > 0.01
        for: 5m
        labels: { severity: page }
        annotations:
          summary: Over 1% of decisions in region {{ $labels.region }} get no answer from the leader in time.
          action: Check the leader's CPU and disk, and the round trip against the edges' ask timeout.

      - alert: AllotRequestsWait
        expr: >-
          sum by (region) (rate(allot_edge_waited_total[5m]))
          / sum by (region) (rate(allot_edge_requests_total[5m])) > 0.1
          and sum by (region) (rate(allot_edge_waited_total[5m])) > 1000
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: Over 10% of decisions in region {{ $labels.region }} wait for the leader.
          action: Small limits and new keys always wait. Look in `allot top` for a flood of keys.

  - name: allot-rules
    rules:
      - alert: AllotRuleThrottlesMostTraffic
        expr: >-
          max by (region, rule) (rate(allot_region_requests_total{result="throttled"}[5m]))
          > max by (region, rule) (rate(allot_region_requests_total{result="admitted"}[5m]))
          and max by (region, rule) (rate(allot_region_requests_total{result="throttled"}[5m])) > 1
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Rule {{ $labels.rule }} throttles more than it admits in region {{ $labels.region }}.
          action: See whom with `allot top`. If the rule is wrong, `allot rule rollback` acts at once.

      - alert: AllotMissingDimension
        expr: max by (region, rule) (rate(allot_region_unusual_refusals_total{cause="missing_dimension"}[5m])) > 1
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Rule {{ $labels.rule }} refuses requests that lack one of its dimensions.
          action: A proxy or a caller has probably stopped sending it.
