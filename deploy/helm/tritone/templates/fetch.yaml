{{- /* This puts the image, the bundle and its engines on each node as it joins. It claims no GPU. */}}
{{- if and (contains "://" .Values.model) (ne .Values.nodeCache.type "none") }}
{{- range $i, $gpu := .Values.gpus | default (list dict) }}
{{- $me := list $ (printf "fetch-%d" $i) }}
---
apiVersion: apps/v1
kind: DaemonSet
{{ include "tritone.metadata" $me }}
spec:
  updateStrategy: { rollingUpdate: { maxUnavailable: 100% } }
  selector: { matchLabels: {{ include "tritone.labels" $me }} }
  template:
    metadata:
      labels: {{ include "tritone.podLabels" $me }}
      annotations: { slots: {{ quote $.Values.slots }} } # The engines depend on the slots, so a change must restart this pod.
    spec:
      {{- include "tritone.modelPod" $ | nindent 6 }}
      nodeSelector: {{ merge dict ($gpu.nodeSelector | default dict) $.Values.nodeSelector | toJson }}
      {{- include "tritone.ownNodeCache" $ | nindent 6 }}
      containers:
        - name: pull
          {{ include "tritone.image" $ }}
          command:
            - bash
            - -c
            - trap 'exit 0' TERM; tritone pull "$@" && touch /tmp/fetched || exit; sleep infinity & wait
            - pull
          args: [{{ quote $.Values.model }}{{ with $gpu.name }}, --gpu, {{ quote . }}{{ end }}]
          {{- include "tritone.fetchEnv" $ | nindent 10 }}
            - { name: NVIDIA_VISIBLE_DEVICES, value: void } # NVIDIA's image would ask for every GPU.
          readinessProbe: { exec: { command: [test, -e, /tmp/fetched] } }
          resources: { requests: { cpu: 50m, memory: 256Mi } }
          {{ include "tritone.restricted" $ }}
          volumeMounts: [{ name: node, mountPath: /node }, { name: home, mountPath: /cache }, { name: tmp, mountPath: /tmp }]
      volumes:
        - {{ include "tritone.nodeCache" $ }}
        - { name: home, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
{{- end }}
{{- end }}
