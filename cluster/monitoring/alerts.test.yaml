# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a healthy region raises nothing, and one with every fault raises every alert
    interval: 1m
    input_series:
      - { series: 'up{job="allot-node", region="well"}', values: 1x30 }
      - { series: 'allot_node_is_leader{region="well"}', values: 1x30 }
      - { series: 'allot_node_has_leader{region="well"}', values: 1x30 }
      - { series: 'allot_node_raft_term{region="well"}', values: 1x20 2x10 }
      - { series: 'allot_node_debt_tokens{region="well"}', values: 9x14 0 9x14 }
      - { series: 'allot_edge_has_rules{region="well"}', values: 1x30 }
      - { series: 'allot_edge_rules_age_seconds{region="well"}', values: 0x29 2 }
      - { series: 'allot_edge_requests_total{region="well"}', values: 0+60000000x30 }
      - { series: 'allot_edge_outage_decisions_total{region="well"}', values: 0+60x30 }
      - { series: 'allot_edge_waited_total{region="well"}', values: 0+600000x30 }
      - { series: 'allot_region_requests_total{region="well", rule="a", result="admitted"}', values: 0+6000x30 }
      - { series: 'allot_region_requests_total{region="well", rule="a", result="throttled"}', values: 0+600x30 }

      - { series: 'up{job="allot-node", region="ill"}', values: 0x30 }
      - { series: 'allot_node_raft_term{region="ill"}', values: 1+1x30 }
      - { series: 'allot_node_debt_tokens{region="ill"}', values: 9x30 }
      - { series: 'allot_edge_has_rules{region="ill"}', values: 0x30 }
      - { series: 'allot_edge_rules_age_seconds{region="ill"}', values: 0+60x30 }
      - { series: 'allot_edge_requests_total{region="ill"}', values: 0+600000x30 }
      - { series: 'allot_edge_outage_decisions_total{region="ill"}', values: 0+60000x30 }
      - { series: 'allot_edge_waited_total{region="ill"}', values: 0+300000x30 }
      - { series: 'allot_region_requests_total{region="ill", rule="a", result="admitted"}', values: 0+600x30 }
      - { series: 'allot_region_requests_total{region="ill", rule="a", result="throttled"}', values: 0+6000x30 }
      - { series: 'allot_region_unusual_refusals_total{region="ill", rule="a", cause="missing_dimension"}', values: 0+600x30 }
    promql_expr_test:
      - expr: count by (region) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{region="ill"}', value: 10 }
