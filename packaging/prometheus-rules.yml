# Alerting rules for the metrics of `--http`. They take the scrape job to be called "eoj".
# `eoj status` on the host says more about each.
groups:
  - name: eoj
    rules:
      - alert: EojAgentDown
        expr: up{job="eoj"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The eoj agent at {{ $labels.instance }} does not answer."
      - alert: EojJobHeld
        expr: eoj_problems{kind="held"} > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} jobs for {{ $labels.partner }} wait for `eoj retry` or `eoj cancel`."
      - alert: EojStepFailing
        expr: eoj_problems{kind="failing"} > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A step after a job with {{ $labels.partner }} keeps failing."
      - alert: EojFolderPaused
        expr: eoj_problems{kind="paused"} > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "A folder is missing, or its volume is not mounted."
      - alert: EojNoRoom
        expr: eoj_problems{kind="full"} > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "A quota or a disk is full."
      - alert: EojFileMissing
        expr: eoj_problems{kind="missing"} > 0
        labels: { severity: critical }
        annotations:
          summary: "A file that is expected with {{ $labels.partner }} is past its time."
      - alert: EojPartnerAway
        expr: eoj_problems{kind="away"} > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.partner }} has been away for half an hour."
      - alert: EojJobLate
        expr: eoj_problems{kind="late"} > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "A job with {{ $labels.partner }} has waited for longer than --alert-after."
      - alert: EojSetIncomplete
        expr: eoj_problems{kind="incomplete"} > 0
        labels: { severity: warning }
        annotations:
          summary: "Files in a watched folder have waited for longer than --wait-limit."
      - alert: EojNewKey
        expr: eoj_problems{kind="new_key"} > 0
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.partner }} has a new key."
