{{- $me := list . "replica" }}
{{- if eq (empty .Values.secrets.keys) (not .Values.noAuth) }}
{{- fail "give one of secrets.keys, a Secret that has TRITONE_API_KEYS, and noAuth=true" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
{{ include "tritone.metadata" $me }}
spec:
  {{- if not .Values.autoscaling.prometheus }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy: { rollingUpdate: { maxSurge: 25%, maxUnavailable: 0 } }
  minReadySeconds: 30 # DNS may take this long to tell the balancers of a new replica.
  progressDeadlineSeconds: {{ add .Values.startSeconds 600 }}
  selector: { matchLabels: {{ include "tritone.labels" $me }} }
  template:
    metadata:
      labels: {{ include "tritone.podLabels" $me }}
      annotations: {{- include "tritone.scrape" 8002 | nindent 8 }}
        {{- with .Values.lexicon }}
        checksum/lexicon: {{ sha256sum . }}
        {{- end }}
    spec:
      {{- include "tritone.modelPod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 15 }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      {{- with .Values.gpus }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range . }}
              - matchExpressions:
                  {{- range $key, $value := required "each of gpus needs a nodeSelector" .nodeSelector }}
                  - { key: {{ quote $key }}, operator: In, values: [{{ quote $value }}] }
                  {{- end }}
              {{- end }}
      {{- end }}
      {{- include "tritone.ownNodeCache" . | nindent 6 }}
      containers:
        - name: tritone
          {{ include "tritone.image" . }}
          args:
            - {{ print "--model=" .Values.model | quote }}
            - --slots={{ .Values.slots }}
            - --device={{ if .Values.gpus }}cuda{{ else }}cpu{{ end }}
            - --drain-timeout={{ .Values.drainSeconds }}
            - --balancer={{ include "tritone.name" (list . "grpc") }}:8001
            - --gateway-port=8080
            - --triton-host=0.0.0.0
            {{- if .Values.noAuth }}
            - --no-auth
            {{- end }}
            {{- if .Values.lexicon }}
            - --lexicon=/lexicon/lexicon.txt
            {{- end }}
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
          {{- include "tritone.fetchEnv" . | nindent 10 }}
            - { name: TRITONE_VOICES, value: /voices }
            {{- with .Values.secrets.keys }}
            - { name: TRITONE_API_KEYS, valueFrom: { secretKeyRef: { name: {{ quote . }}, key: TRITONE_API_KEYS } } }
            {{- end }}
          ports:
            - { name: http, containerPort: 8080 }
            - { name: grpc, containerPort: 8001 }
            - { name: metrics, containerPort: 8002 }
          startupProbe: { httpGet: { path: /health, port: http }, periodSeconds: 1, failureThreshold: {{ .Values.startSeconds }} }
          readinessProbe: { httpGet: { path: /ready, port: http }, periodSeconds: 2, timeoutSeconds: 2 }
          livenessProbe: { httpGet: { path: /health, port: http }, periodSeconds: 10, timeoutSeconds: 5 }
          {{ include "tritone.resources" . }}
          {{ include "tritone.restricted" . }}
          volumeMounts:
            - { name: node, mountPath: /node }
            - { name: home, mountPath: /cache }
            - { name: tmp, mountPath: /tmp }
            - { name: shm, mountPath: /dev/shm }
            # With no shared store, adding a voice must fail, or it would exist on one replica alone.
            - { name: voices, mountPath: /voices, readOnly: {{ empty .Values.voices.claim }} }
            {{- if .Values.lexicon }}
            - { name: lexicon, mountPath: /lexicon, readOnly: true }
            {{- end }}
      volumes:
        - {{ include "tritone.nodeCache" . }}
        - { name: home, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        - { name: shm, emptyDir: { medium: Memory, sizeLimit: {{ .Values.shmSize }} } }
        {{- with .Values.voices.claim }}
        - { name: voices, persistentVolumeClaim: { claimName: {{ quote . }} } }
        {{- else }}
        - { name: voices, emptyDir: {} }
        {{- end }}
        {{- if .Values.lexicon }}
        - { name: lexicon, configMap: { name: {{ include "tritone.name" (list . "lexicon") }} } }
        {{- end }}
{{- if .Values.lexicon }}
---
apiVersion: v1
kind: ConfigMap
{{ include "tritone.metadata" (list . "lexicon") }}
binaryData:
  lexicon.txt: {{ b64enc .Values.lexicon }}
{{- end }}
---
# The balancers find the replicas through this Service. They check for themselves which are ready,
# as that is quicker than DNS.
apiVersion: v1
kind: Service
{{ include "tritone.metadata" $me }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{ include "tritone.labels" $me }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "tritone.metadata" $me }}
spec:
  maxUnavailable: {{ .Values.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: { matchLabels: {{ include "tritone.labels" $me }} }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "tritone.metadata" $me }}
spec:
  podSelector: { matchLabels: {{ include "tritone.labels" $me }} }
  ingress:
    - ports: [{ port: 8080 }, { port: 8001 }]
      from: [{ podSelector: { matchLabels: {{ include "tritone.labels" (list . "balancer") }} } }]
    {{- with .Values.allow.metrics }}
    - { ports: [{ port: 8002 }], from: {{ toJson . }} }
    {{- end }}
{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "tritone.name" $me }}
  labels: {{ toJson .Values.podMonitor.labels }}
spec:
  selector: { matchLabels: {{ include "tritone.labels" $me }} }
  podMetricsEndpoints: [{ port: metrics, interval: {{ .Values.podMonitor.interval }} }]
{{- end }}
