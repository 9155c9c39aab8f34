{{- $me := list . "balancer" }}
{{- $files := (.Files.Glob "files/balancer.*").AsConfig }}
{{- $most := ternary .Values.replicas .Values.autoscaling.max (empty .Values.autoscaling.prometheus) }}
apiVersion: v1
kind: ConfigMap
{{ include "tritone.metadata" $me }}
data: {{- $files | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "tritone.metadata" $me }}
spec:
  replicas: {{ .Values.balancer.replicas }}
  selector: { matchLabels: {{ include "tritone.labels" $me }} }
  template:
    metadata:
      labels: {{ include "tritone.labels" $me }}
      annotations:
        checksum/config: {{ sha256sum $files }}
        {{- include "tritone.scrape" 8404 | nindent 8 }}
    spec:
      {{- include "tritone.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 15 }} # The image's stop signal lets open calls finish.
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: { matchLabels: {{ include "tritone.labels" $me }} }
      containers:
        - name: haproxy
          image: {{ quote .Values.balancer.image }}
          args: [-f, /usr/local/etc/haproxy/balancer.cfg]
          env:
            - { name: REPLICAS, value: {{ include "tritone.name" (list . "replica") }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }} }
            # It needs room for twice the replicas, as in an upgrade all the old ones may be draining.
            - { name: MAX_REPLICAS, value: {{ max 128 (mul $most 2) | quote }} }
            - { name: GRPC_BIND, value: ":8001" }
            - { name: DRAIN_SECONDS, value: {{ quote .Values.drainSeconds }} }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: grpc, containerPort: 8001 }
            - { name: status, containerPort: 8404 }
          readinessProbe: { httpGet: { path: /ready, port: status }, initialDelaySeconds: 3, periodSeconds: 2 }
          livenessProbe: { tcpSocket: { port: status } }
          resources: {{ toJson .Values.balancer.resources }}
          {{ include "tritone.restricted" . }}
          volumeMounts: [{ name: config, mountPath: /usr/local/etc/haproxy }]
      volumes: [{ name: config, configMap: { name: {{ include "tritone.name" $me }} } }]
---
apiVersion: v1
kind: Service
{{ include "tritone.metadata" (list . "gateway") }}
spec:
  type: {{ .Values.balancer.serviceType }}
  selector: {{ include "tritone.labels" $me }}
  ports: [{ name: http, port: 8080 }]
---
# gRPC has a Service of its own, so that publishing the gateway does not publish Triton.
apiVersion: v1
kind: Service
{{ include "tritone.metadata" (list . "grpc") }}
spec:
  selector: {{ include "tritone.labels" $me }}
  ports: [{ name: grpc, port: 8001 }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "tritone.metadata" $me }}
spec:
  maxUnavailable: 1
  selector: { matchLabels: {{ include "tritone.labels" $me }} }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "tritone.metadata" $me }}
spec:
  podSelector: { matchLabels: {{ include "tritone.labels" $me }} }
  ingress:
    - ports: [{ port: 8080 }]
    - ports: [{ port: 8001 }]
      from:
        - podSelector: { matchLabels: {{ include "tritone.labels" (list . "replica") }} }
        {{- range .Values.allow.grpc }}
        - {{ toJson . }}
        {{- end }}
    {{- with .Values.allow.metrics }}
    - { ports: [{ port: 8404 }], from: {{ toJson . }} }
    {{- end }}
