# Add this file to `rule_files` in prometheus.yml, and scrape the [http] listener as job "ratelimit".
groups:
  - name: ratelimit
    rules:
      - alert: RatelimitDown
        expr: up{job="ratelimit"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The daemon does not answer. `ratelimit status` says whether the filter is still in force."

      - alert: RatelimitNotFiltering
        expr: ratelimit_interface_filtered == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.interface }} is not filtered. `ratelimit status` says why."

      - alert: RatelimitFloodPassing
        expr: ratelimit_flood_packets_per_second > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "A flood of new sources is passing. `ratelimit status` offers the rule that caps it."

      - alert: RatelimitDropping
        expr: rate(ratelimit_rule_packets_total{verdict="dropped"}[5m]) > 1000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Rule {{ $labels.rule }} drops {{ $value | humanize }} packets a second. See `ratelimit sources`."

      - alert: RatelimitTableFull
        expr: ratelimit_limit_keys > ratelimit_limit_track_keys
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Rule {{ $labels.rule }} has more keys than its table is sized for. If they are real, raise `track`."

      - alert: RatelimitReloadFailed
        expr: ratelimit_reload_failed == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The files on disk are not in force. `ratelimit status` shows the error."

      - alert: RatelimitWebhookFailing
        expr: increase(ratelimit_webhook_failures_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A webhook could not be delivered. The daemon's log says why."
