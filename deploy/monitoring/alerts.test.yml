# Run these with: promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a healthy service is quiet through a drain, one restart, cancels and bad requests
    interval: 1m
    input_series:
      - { series: 'up{job="t",instance="a"}', values: 1x90 }
      - { series: 'up{job="t",instance="b"}', values: 1x12 0 stale }
      - { series: 'up{job="other",instance="c"}', values: 0x90 }
      - { series: 'tritone_ready{job="t",instance="a"}', values: 1x90 }
      - { series: 'tritone_ready{job="t",instance="b"}', values: 1x10 0 0 stale }
      - { series: 'tritone_info{job="t",instance="a",bundle="new"}', values: 1x90 }
      - { series: 'tritone_info{job="t",instance="b",bundle="old"}', values: 1x12 stale }
      - { series: 'tritone_start_time_seconds{job="t",instance="a"}', values: 1x10 2x80 }
      - { series: 'tritone_slots_in_use{job="t",instance="a"}', values: 8x90 }
      - { series: 'tritone_capacity{job="t",instance="a"}', values: 10x90 }
      - { series: 'tritone_streams_total{job="t",instance="a"}', values: 0+1000x90 }
      - { series: 'tritone_underruns_total{job="t",instance="a"}', values: 0+5x90 }
      - { series: 'tritone_endings_total{job="t",instance="a",reason="complete"}', values: 0+595x90 }
      - { series: 'tritone_endings_total{job="t",instance="a",reason="cancelled"}', values: 0+400x90 }
      - { series: 'tritone_endings_total{job="t",instance="a",reason="internal"}', values: 0+5x90 }
      - { series: 'tritone_refusals_total{job="t",instance="a",reason="slots"}', values: 0+40x90 }
      - { series: 'tritone_refusals_total{job="t",instance="a",reason="invalid"}', values: 0+500x90 }
      - { series: 'tritone_first_audio_seconds_bucket{job="t",instance="a",le="0.25"}', values: 0+960x90 }
      - { series: 'tritone_first_audio_seconds_bucket{job="t",instance="a",le="1"}', values: 0+1000x90 }
      - { series: 'tritone_first_audio_seconds_bucket{job="t",instance="a",le="+Inf"}', values: 0+1000x90 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[90m])', eval_time: 90m, exp_samples: [] }

  - name: one service stalls and another stops answering, while a third speaks
    interval: 1m
    input_series:
      - { series: 'tritone_ready{job="stalled",instance="a"}', values: 1 0x10 }
      - { series: 'tritone_ready{job="gone",instance="b"}', values: 1 stale }
      - { series: 'up{job="gone",instance="b"}', values: 1 0x10 }
      - { series: 'tritone_ready{job="fine",instance="c"}', values: 1x10 }
    alert_rule_test:
      - alertname: TritoneCannotSpeak
        eval_time: 2m
        exp_alerts:
          - { exp_labels: { severity: critical, job: stalled }, exp_annotations: { summary: No replica is ready. } }
          - { exp_labels: { severity: critical, job: gone }, exp_annotations: { summary: No replica is ready. } }
      - alertname: TritoneReplicaDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, job: stalled, instance: a }
            exp_annotations: { summary: "a is stalled, or does not answer." }
          - exp_labels: { severity: warning, job: gone, instance: b }
            exp_annotations: { summary: "b is stalled, or does not answer." }

  - name: nothing is scraped at all
    interval: 1m
    alert_rule_test:
      - alertname: TritoneCannotSpeak
        eval_time: 2m
        exp_alerts: [{ exp_labels: { severity: critical }, exp_annotations: { summary: No replica is ready. } }]

  - name: a service in every other kind of trouble
    interval: 1m
    input_series:
      - { series: 'tritone_info{job="t",instance="a",bundle="new"}', values: 1x70 }
      - { series: 'tritone_info{job="t",instance="b",bundle="old"}', values: 1x70 }
      - { series: 'tritone_start_time_seconds{job="t",instance="a"}', values: 1x5 2x5 3x60 }
      - { series: 'tritone_slots_in_use{job="t",instance="a"}', values: 9x70 }
      - { series: 'tritone_capacity{job="t",instance="a"}', values: 10x70 }
      - { series: 'tritone_streams_total{job="t",instance="a"}', values: 0+100x70 }
      - { series: 'tritone_underruns_total{job="t",instance="a"}', values: 0+2x70 }
      - { series: 'tritone_endings_total{job="t",instance="a",reason="complete"}', values: 0+98x70 }
      - { series: 'tritone_endings_total{job="t",instance="a",reason="internal"}', values: 0+2x70 }
      - { series: 'tritone_refusals_total{job="t",instance="a",reason="load"}', values: 0+6x70 }
      - { series: 'tritone_first_audio_seconds_bucket{job="t",instance="a",le="0.5"}', values: 0+90x70 }
      - { series: 'tritone_first_audio_seconds_bucket{job="t",instance="a",le="1"}', values: 0+100x70 }
      - { series: 'tritone_first_audio_seconds_bucket{job="t",instance="a",le="+Inf"}', values: 0+100x70 }
    alert_rule_test:
      - alertname: TritoneRestarting
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: t, instance: a }
            exp_annotations: { summary: a restarted 2 times in 30 minutes. }
      - alertname: TritoneStreamsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, job: t }
            exp_annotations: { summary: 2% of streams fail or run away. }
      - alertname: TritoneRefusing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: t }
            exp_annotations: { summary: "Over 5 refusals for every 100 streams: add replicas." }
      - alertname: TritoneNearlyFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: t }
            exp_annotations: { summary: 90% of the capacity is in use. }
      - alertname: TritoneUnderruns
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: t, instance: a }
            exp_annotations: { summary: Listeners of a hear gaps. }
      - alertname: TritoneSlowFirstAudio
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: t }
            exp_annotations: { summary: The p95 of first audio is over 0.5 s. }
      - alertname: TritoneMixedBundles
        eval_time: 61m
        exp_alerts:
          - exp_labels: { severity: warning, job: t }
            exp_annotations: { summary: Replicas have served 2 different bundles for an hour. }
