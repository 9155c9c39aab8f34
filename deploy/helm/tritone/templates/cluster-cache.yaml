{{- if .Values.clusterCache.origin }}
{{- $me := list . "cache" }}
{{- $config := .Files.Get "files/cache.conf" }}
apiVersion: v1
kind: ConfigMap
{{ include "tritone.metadata" $me }}
data:
  default.conf.template: {{ quote $config }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "tritone.metadata" $me }}
spec:
  # There is only one, as each would read the origin. While it is down, pods read the origin directly.
  replicas: 1
  selector: { matchLabels: {{ include "tritone.labels" $me }} }
  template:
    metadata:
      labels: {{ include "tritone.labels" $me }}
      annotations: { checksum/config: {{ sha256sum $config | quote }} }
    spec:
      {{- include "tritone.pod" . | nindent 6 }}
      containers:
        - name: nginx
          image: {{ quote .Values.clusterCache.image }}
          env:
            - { name: CACHE_ORIGIN, value: {{ quote .Values.clusterCache.origin }} }
            - { name: CACHE_SIZE, value: {{ .Values.clusterCache.sizeGB }}g }
            - { name: NGINX_ENTRYPOINT_LOCAL_RESOLVERS, value: "1" }
          ports: [{ name: http, containerPort: 8080 }]
          readinessProbe: { httpGet: { path: /healthz, port: http }, periodSeconds: 2 }
          livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 5 }
          resources: {{ toJson .Values.clusterCache.resources }}
          {{ include "tritone.restricted" . }}
          volumeMounts:
            - { name: config, mountPath: /etc/nginx/templates }
            - { name: rendered, mountPath: /etc/nginx/conf.d }
            - { name: tmp, mountPath: /tmp }
            - { name: files, mountPath: /var/cache/tritone }
      volumes:
        - { name: config, configMap: { name: {{ include "tritone.name" $me }} } }
        - { name: rendered, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        - { name: files, emptyDir: {} }
---
apiVersion: v1
kind: Service
{{ include "tritone.metadata" $me }}
spec:
  selector: {{ include "tritone.labels" $me }}
  ports: [{ name: http, port: 8080 }]
---
# The cache gives a file to whoever knows its hash, so this limits who can reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "tritone.metadata" $me }}
spec:
  podSelector: { matchLabels: {{ include "tritone.labels" $me }} }
  ingress:
    - ports: [{ port: 8080 }]
      from: [{ podSelector: { matchLabels: { app.kubernetes.io/name: tritone, app.kubernetes.io/instance: {{ quote .Release.Name }} } } }]
{{- end }}
