{{- $me := list . "replica" }}
{{- $ours := printf `namespace="%s",pod=~"%s-.*"` .Release.Namespace (include "tritone.name" $me) }}
{{- with .Values.autoscaling }}
{{- if .prometheus }}
{{- /* A text that comes whole is spoken faster than it plays, and frees its slot early. So a
replica's streams are its slots in use or its audio seconds a second, whichever is greater. */}}
{{- $held := printf "avg_over_time(tritone_slots_in_use{%s}[%s])" $ours .window }}
{{- $spoken := printf "rate(tritone_audio_seconds_total{%s}[%s])" $ours .window }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
{{ include "tritone.metadata" $me }}
spec:
  scaleTargetRef: { name: {{ include "tritone.name" $me }} }
  {{- if lt (int .min) 1 }}{{ fail "autoscaling.min must be at least 1: only a replica can report the load" }}{{ end }}
  minReplicaCount: {{ .min }}
  maxReplicaCount: {{ .max }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 0
          policies: [{ type: Percent, value: 900, periodSeconds: 15 }] # It can grow tenfold in a step. The default only doubles.
        scaleDown:
          stabilizationWindowSeconds: {{ .scaleDownSeconds }}
          policies: [{ type: Percent, value: 25, periodSeconds: 60 }]
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ quote .prometheus }}
        threshold: "1" # The query gives a number of replicas.
        ignoreNullValues: "false" # With no metrics, the number of replicas stays as it is.
        query: |
          (
            sum({{ $spoken }} > {{ $held }} or {{ $held }})
            + {{ .secondsPerRefusal }} * sum(rate(tritone_refusals_total{ {{- $ours }},reason=~"slots|load"}[{{ .window }}]))
          ) / ({{ .target }} * avg(avg_over_time(tritone_capacity{ {{- $ours -}} }[{{ .window }}]) > 0)) + {{ .spare }}
    {{- range .schedule }}
    - type: cron
      metadata:
        timezone: {{ quote .timezone }}
        start: {{ quote .start }}
        end: {{ quote .end }}
        desiredReplicas: {{ quote .replicas }}
    {{- end }}
{{- end }}
{{- end }}
