# These are alert rules for Prometheus. They treat the replicas of one model as one service if they
# have the same `job`, and the same `namespace` or none.
groups:
  - name: tritone
    rules:
      - alert: TritoneCannotSpeak
        expr: |
          group by (namespace, job, model) (last_over_time(tritone_ready[1h]))
            unless group by (namespace, job, model) (tritone_ready == 1)
            or absent(last_over_time(tritone_ready[1h]))
        for: 1m
        labels: { severity: critical }
        annotations: { summary: No replica is ready. }

      - alert: TritoneReplicaDown
        # It waits for longer than a drain takes. A replica that the autoscaler has removed is no
        # longer a scrape target, so it does not count.
        expr: |
          max by (namespace, job, instance) (
            tritone_ready == 0 or (up == 0 and on (job, instance) last_over_time(tritone_ready[1h]))
          )
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} is stalled, or does not answer." }

      - alert: TritoneRestarting
        expr: changes(tritone_start_time_seconds[30m]) >= 2
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} restarted {{ $value }} times in 30 minutes." }

      - alert: TritoneStreamsFailing
        expr: |
          sum by (namespace, job, model) (rate(tritone_endings_total{reason=~"internal|runaway"}[5m]))
            / sum by (namespace, job, model) (rate(tritone_endings_total[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "{{ $value | humanizePercentage }} of streams fail or run away." }

      - alert: TritoneRefusing
        # A caller that retries is counted each time that it is refused.
        expr: |
          sum by (namespace, job, model) (rate(tritone_refusals_total{reason=~"slots|load"}[5m]))
            / sum by (namespace, job, model) (rate(tritone_streams_total[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Over 5 refusals for every 100 streams: add replicas." }

      - alert: TritoneNearlyFull
        expr: |
          sum by (namespace, job, model) (avg_over_time(tritone_slots_in_use[5m]))
            / sum by (namespace, job, model) (avg_over_time(tritone_capacity[5m])) > 0.85
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "{{ $value | humanizePercentage }} of the capacity is in use." }

      - alert: TritoneUnderruns
        expr: rate(tritone_underruns_total[5m]) / rate(tritone_streams_total[5m]) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Listeners of {{ $labels.instance }} hear gaps." }

      - alert: TritoneSlowFirstAudio
        # Change the 0.5 s below to your own target for first audio.
        expr: |
          histogram_quantile(0.95, sum by (namespace, job, model, le) (rate(tritone_first_audio_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations: { summary: The p95 of first audio is over 0.5 s. }

      - alert: TritoneMixedBundles
        expr: count by (namespace, job, model) (group by (namespace, job, model, bundle) (tritone_info)) > 1
        for: 1h
        labels: { severity: warning }
        annotations: { summary: "Replicas have served {{ $value }} different bundles for an hour." }
