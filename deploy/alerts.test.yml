# promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a standby, a takeover and a short pause raise nothing
    interval: 1m
    input_series:
      - { series: 'morhub_ready{job="morhub-master",instance="a"}', values: 1x10 0x50 }
      - { series: 'morhub_ready{job="morhub-master",instance="b"}', values: 0x11 1x49 }
      - { series: 'morhub_system_paused{system="crm"}', values: 1x60 }
      - { series: 'morhub_system_up{system="crm"}', values: 0x60 }
      - { series: 'morhub_system_lag{system="crm"}', values: 5000x60 }
    promql_expr_test:
      - { expr: 'max_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: [] }

  - name: each rule fires, and once although two masters report
    interval: 1m
    input_series:
      - { series: 'morhub_ready{job="morhub-master",instance="a"}', values: 0x300 }
      - { series: 'morhub_ready{job="morhub-adapter",instance="c"}', values: 1x300 }
      - { series: 'up{job="morhub-adapter",instance="d"}', values: 0x300 }
      - { series: 'morhub_system_up{system="crm",instance="a"}', values: 0x300 }
      - { series: 'morhub_system_up{system="crm",instance="b"}', values: 0x300 }
      - { series: 'morhub_system_paused{system="crm"}', values: 0x300 }
      - { series: 'morhub_system_paused{system="shop"}', values: 1x300 }
      - { series: 'morhub_system_lag{system="crm"}', values: 5000x300 }
      - { series: 'morhub_problems{system="crm"}', values: 1x300 }
      - { series: 'morhub_system_skew_seconds{system="crm"}', values: -60x300 }
      - { series: 'morhub_conflicts_total{system="crm"}', values: 0+20x300 }
      - { series: 'morhub_subscriber_up{subscriber="mail"}', values: 0x300 }
      - { series: 'morhub_subscriber_backlog{subscriber="mail"}', values: 20000x300 }
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}) == 1)
        eval_time: 5h
        exp_samples: [{ labels: "{}", value: 10 }]
