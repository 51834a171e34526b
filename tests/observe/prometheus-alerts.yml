# For `promtool test rules`: all is well for ten minutes, and then everything goes wrong.
rule_files: [../../packaging/prometheus-alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="ratelimit"}', values: 1+0x10 0+0x15 }
      - { series: 'ratelimit_interface_filtered{interface="eth0"}', values: 1+0x10 0+0x15 }
      - { series: ratelimit_flood_packets_per_second, values: 0+0x10 900000+0x15 }
      - { series: 'ratelimit_rule_packets_total{rule="dns",verdict="dropped"}', values: 0+60x10 1000+600000x15 }
      - { series: 'ratelimit_rule_packets_total{rule="dns",verdict="passed"}', values: 0+600000x26 }
      - { series: 'ratelimit_limit_keys{rule="dns",limit="1"}', values: 10+0x10 70000+0x15 }
      - { series: 'ratelimit_limit_track_keys{rule="dns",limit="1"}', values: 65536+0x26 }
      - { series: ratelimit_reload_failed, values: 0+0x10 1+0x15 }
      - { series: ratelimit_webhook_failures_total, values: 0+0x10 1+1x15 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 10m, exp_samples: [] }
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{ labels: "{}", value: 7 }]
