{{/* The next three templates each take (list $ COMPONENT). */}}
{{- define "tritone.name" -}}
{{ (first .).Release.Name }}-{{ last . }}
{{- end }}

{{- define "tritone.labels" -}}
{ app.kubernetes.io/name: tritone, app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}, app.kubernetes.io/component: {{ last . }} }
{{- end }}

{{- define "tritone.metadata" -}}
metadata:
  name: {{ include "tritone.name" . }}
  labels: {{ include "tritone.labels" . }}
{{- end }}

{{/* These fields are in every pod's spec. */}}
{{- define "tritone.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false # Their variables would start with TRITONE_, as our own settings do.
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "tritone.restricted" -}}
securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
{{- end }}

{{/* These fields are for a pod that runs our image. */}}
{{- define "tritone.modelPod" -}}
{{ include "tritone.pod" . }}
serviceAccountName: {{ .Values.serviceAccountName | default "default" | quote }}
tolerations: {{ toJson .Values.tolerations }}
{{- with .Values.runtimeClassName }}
runtimeClassName: {{ quote . }}
{{- end }}
{{- end }}

{{/* These are such a pod's labels. It takes (list $ COMPONENT), and our own labels win. */}}
{{- define "tritone.podLabels" -}}
{{- $labels := include "tritone.labels" . | fromYaml }}
{{- range $name, $value := (first .).Values.podLabels }}
{{- $_ := merge $labels (dict $name (toString $value)) }}
{{- end }}
{{- toJson $labels }}
{{- end }}

{{/* These are the user's own entries of such a pod's list `env`. */}}
{{- define "tritone.extraEnv" -}}
{{- range .Values.env }}
  - {{ toJson . }}
{{- end }}
{{- end }}

{{/* These are the flags in `args` that change which engines a replica needs, as a list's tail. */}}
{{- define "tritone.engineArgs" -}}
{{- $previous := "" }}
{{- range .Values.args | toStrings }}
{{- if or (regexMatch "^--(slots|runtime)(=|$)" .) (has $previous (list "--slots" "--runtime")) }}, {{ quote . }}{{ end }}
{{- $previous = . }}
{{- end }}
{{- end }}

{{- define "tritone.image" -}}
image: {{ required "image: build deploy/Dockerfile, push it to a registry, and name it here" .Values.image | quote }}
{{- end }}

{{- define "tritone.resources" -}}
resources: {{ merge (deepCopy .Values.resources) (ternary dict (dict "limits" (dict "nvidia.com/gpu" 1)) (empty .Values.gpus)) | toJson }}
{{- end }}

{{/* The node cache is mounted at /node. The rest of HOME, /cache, is the pod's own. */}}
{{- define "tritone.nodeCache" -}}
{{- with .Values.nodeCache }}
{{- if eq .type "hostPath" -}}
{ name: node, hostPath: { path: {{ quote .path }}, type: DirectoryOrCreate } }
{{- else if eq .type "claim" -}}
{ name: node, persistentVolumeClaim: { claimName: {{ required "nodeCache.claim: name the claim" .claim | quote }} } }
{{- else if eq .type "none" -}}
{ name: node, emptyDir: {} }
{{- else }}{{ fail "nodeCache.type must be hostPath, claim or none" }}{{ end }}
{{- end }}
{{- end }}

{{- define "tritone.ownNodeCache" -}}
{{- if eq .Values.nodeCache.type "hostPath" -}}
initContainers:
  - name: own-cache # The kubelet makes the folder as root, and fsGroup does not apply to it.
    {{ include "tritone.image" . }}
    command: [chown, "10001:10001", /node]
    securityContext:
      runAsUser: 0
      runAsNonRoot: false
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: { drop: [ALL], add: [CHOWN] }
    volumeMounts: [{ name: node, mountPath: /node }]
{{- end }}
{{- end }}

{{/* This ends inside the list `env`, so that the caller can add variables to it. */}}
{{- define "tritone.fetchEnv" -}}
{{- with .Values.secrets.storage -}}
envFrom: [{ secretRef: { name: {{ quote . }} } }]
{{ end -}}
env:
  - { name: TRITONE_HOME, value: /node }
  - { name: TRITONE_CACHE_GB, value: {{ quote .Values.nodeCache.sizeGB }} }
  {{- include "tritone.extraEnv" . }}
  {{- if .Values.clusterCache.origin }}
  - { name: TRITONE_CLUSTER_CACHE, value: "http://{{ include "tritone.name" (list . "cache") }}:8080" }
  {{- end }}
{{- end }}

{{- define "tritone.scrape" -}}
prometheus.io/scrape: "true"
prometheus.io/port: {{ quote . }}
{{- end }}
