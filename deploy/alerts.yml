# For one hub, scraped as the jobs morhub-master and morhub-adapter. A standby reports the same figures as the
# active master, so the rules merge them.
groups:
  - name: morhub
    rules:
      - alert: MorhubNoActiveMaster
        expr: absent(morhub_ready{job="morhub-master"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No master is at work, so nothing syncs. See the masters' logs.

      - alert: MorhubScrapeFailing
        expr: up{job=~"morhub-(master|adapter)"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is down, refuses the token, or cannot read the store."

      - alert: MorhubSystemDown
        expr: max by (system) (morhub_system_up) == 0 unless on (system) morhub_system_paused == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.system }} is down. See `morhub status`."

      - alert: MorhubSystemLagging
        expr: max by (system) (morhub_system_lag) > 1000 unless on (system) morhub_system_paused == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.system }} is {{ $value }} changes behind."

      - alert: MorhubSystemLeftPaused
        expr: max by (system) (morhub_system_paused) == 1
        for: 4h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.system }} is still paused. See `morhub resume`."

      - alert: MorhubProblems
        expr: max by (system) (morhub_problems) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.system }} has problems. See `morhub problems`."

      - alert: MorhubClockSkew
        expr: max by (system) (abs(morhub_system_skew_seconds)) > 30
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The clock of {{ $labels.system }} is {{ $value }} s from the master's."

      - alert: MorhubManyConflicts
        expr: max by (system) (increase(morhub_conflicts_total[15m])) > 100
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Edits in {{ $labels.system }} keep losing to others. See `morhub history`."

      - alert: MorhubSubscriberDown
        expr: max by (subscriber) (morhub_subscriber_up) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The queue of {{ $labels.subscriber }} cannot be filled. See `morhub status`."

      - alert: MorhubSubscriberBacklog
        expr: max by (subscriber) (morhub_subscriber_backlog) > 10000
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.subscriber }} has {{ $value }} messages to read."
