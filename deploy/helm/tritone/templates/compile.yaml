{{- /* These Jobs are hooks, which run one at a time and before any replica starts. So each
replica finds its engines compiled. A web server takes no push, so its model gets no Job. */}}
{{- if and .Values.compile (contains "://" .Values.model) (not (regexMatch "^(?i)https?://" .Values.model)) }}
{{- range $i, $gpu := .Values.gpus }}
{{- $me := list $ (printf "compile-%d" $i) }}
---
apiVersion: batch/v1
kind: Job
{{ include "tritone.metadata" $me }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 1
  template:
    metadata:
      labels: {{ include "tritone.podLabels" $me }}
    spec:
      {{- include "tritone.modelPod" $ | nindent 6 }}
      restartPolicy: Never
      nodeSelector: {{ merge dict $gpu.nodeSelector $.Values.nodeSelector | toJson }}
      containers:
        - name: compile
          {{ include "tritone.image" $ }}
          command:
            - bash
            - -c
            - tritone build --runtime tensorrt "$@" && tritone push "$1" "$1"
            - compile
          args: [{{ quote $.Values.model }}, "--slots={{ $.Values.slots }}"{{ include "tritone.engineArgs" $ }}]
          {{- if $.Values.env }}
          env:
          {{- include "tritone.extraEnv" $ | indent 10 }}
          {{- end }}
          {{- with $.Values.secrets.compile | default $.Values.secrets.storage }}
          envFrom: [{ secretRef: { name: {{ quote . }} } }]
          {{- end }}
          {{ include "tritone.resources" $ }}
          {{ include "tritone.restricted" $ }}
          volumeMounts: [{ name: home, mountPath: /cache }, { name: tmp, mountPath: /tmp }]
      volumes: [{ name: home, emptyDir: {} }, { name: tmp, emptyDir: {} }]
{{- end }}
{{- end }}
