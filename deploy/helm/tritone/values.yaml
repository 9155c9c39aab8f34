image: "" # built from deploy/Dockerfile, and pushed to your registry
imagePullSecrets: []
serviceAccountName: "" # an existing one, where the cloud grants access to storage by it
clusterDomain: cluster.local

# What `tritone push` wrote to, as URL@SHA256 so that a rollback restores it. Any other `--model` works too, but
# is then built by the replicas, and not fetched or compiled ahead.
model: builtin
slots: 32
args: [] # more flags of `tritone serve`, such as [--profile, latency]

# The names of existing Secrets.
secrets:
  keys: "" # TRITONE_API_KEYS, for the gateway
  storage: "" # variables that let pods read the model, such as AWS_ACCESS_KEY_ID
  compile: "" # those that let the compile Jobs write it too. By default, the same
noAuth: false # true serves without keys

replicas: 2 # without autoscaling
resources: { requests: { cpu: "2", memory: 2Gi } } # a GPU is added for you
shmSize: 1Gi
drainSeconds: 120 # for open streams, when a replica or a balancer is stopped
startSeconds: 3600 # the longest that a start may take, with a download and compiling
maxUnavailable: 1 # replicas that may be evicted at once

# With none, the replicas run on CPUs. See values-gpu.yaml.
gpus: []
compile: true # a Job for each of them, before an install or an upgrade. It needs a free GPU of that type
nodeSelector: {} # for the replicas, and the pods that fetch and compile for them
tolerations: []

nodeCache:
  # hostPath: a folder on each node. Pod Security must be `privileged`, for it and for the root container that chowns it.
  # claim:    an existing PersistentVolumeClaim that user 10001 can write. Passes `restricted`.
  # none:     each pod fetches for itself. Passes `restricted`.
  type: hostPath
  path: /var/lib/tritone
  claim: ""
  sizeGB: 50

clusterCache:
  origin: "" # turns it on: the storage's endpoint, such as https://s3.us-east-1.amazonaws.com
  image: nginxinc/nginx-unprivileged:stable
  sizeGB: 50
  resources: { requests: { cpu: 500m, memory: 256Mi } }

voices:
  claim: "" # an existing ReadWriteMany PersistentVolumeClaim. Without one, no voice can be added

balancer:
  image: haproxy:2.6
  replicas: 2
  serviceType: ClusterIP # of the gateway. It has no TLS
  resources: { requests: { cpu: 500m, memory: 256Mi } }

# NetworkPolicy peers, such as [{ podSelector: { matchLabels: { app: agent } } }].
allow:
  grpc: [] # Triton takes no key: by default only the replicas' own gateways may call it
  metrics: [{ namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: monitoring } } }]

# Pods have prometheus.io annotations. For the Prometheus Operator, turn this on.
podMonitor: { enabled: false, labels: {}, interval: 5s }

# KEDA asks for (streams + refusals a second * secondsPerRefusal) / (a replica's capacity * target) + spare.
# A replica's streams are its slots in use, or its audio seconds a second if those are more.
autoscaling:
  prometheus: "" # turns it on: the URL of one that labels its targets with `namespace` and `pod`
  min: 2
  max: 50
  target: 0.7
  spare: 1 # warm replicas beyond the need
  secondsPerRefusal: 1 # an utterance of 5 s, which the client tries 5 times
  window: 30s # what each is averaged over: at least three scrapes
  scaleDownSeconds: 300
  # For known peaks: [{ timezone: Europe/Paris, start: 45 8 * * 1-5, end: 0 18 * * 1-5, replicas: 10 }]
  schedule: []
