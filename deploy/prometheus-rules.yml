# For a job called coherer-central, which docs/fleet.md shows.
groups:
  - name: coherer
    rules:
      - alert: CohererCentralDown
        expr: up{job="coherer-central"} == 0
        for: 2m
        annotations:
          summary: "Central does not answer at {{ $labels.instance }}."
      - alert: CohererCentralDiskLow
        expr: coherer_central_disk_low == 1
        for: 10m
        annotations:
          summary: Central's disk is nearly full.
      - alert: CohererWebhookFailing
        expr: coherer_central_undelivered_changes > 0
        for: 15m
        annotations:
          summary: Changes of alerts are not reaching central's webhook.
      - alert: CohererNodeUnreachable
        expr: coherer_node_unseen_seconds > 300 unless coherer_node_muted == 1
        annotations:
          summary: "{{ $labels.node }} has not reported for 5 minutes."
      - alert: CohererNodeLosingMessages
        expr: >-
          rate(coherer_node_estimated_messages_lost_total[10m])
          > 0.01 * rate(coherer_node_messages_total[10m])
          unless coherer_node_muted == 1
        for: 10m
        annotations:
          summary: "{{ $labels.node }} is losing over 1% of its messages."
      - alert: CohererNodeBlind
        expr: rate(coherer_node_blind_seconds_total[10m]) > 0.05 unless coherer_node_muted == 1
        for: 10m
        annotations:
          summary: "{{ $labels.node }} is blind for over 5% of the time."
