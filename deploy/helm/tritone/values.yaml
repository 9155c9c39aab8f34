# Build the image from deploy/Dockerfile, and push it to your registry.
image: ""
imagePullSecrets: []
# Name an existing service account if your cloud grants access to storage by it.
serviceAccountName: ""
clusterDomain: cluster.local

# Give the URL that `tritone push` wrote to, as URL@SHA256 so that a rollback restores the model.
# Any other `--model` works too, but the replicas then build it, and nothing is fetched or compiled
# ahead of them.
model: builtin
slots: 32
# These are pronunciations for every stream, with a line WRITTEN=SAID for each. Give a file with
# `--set-file lexicon=FILE`. A change restarts the replicas, one after another.
lexicon: ""
# These are further flags for `tritone serve`, such as [--profile, latency].
args: []
# These three apply to the replicas, and to the pods that fetch and compile for them.
runtimeClassName: "" # k3s needs `nvidia` for a GPU.
podLabels: {} # For example, { azure.workload.identity/use: "true" }.
env: [] # These are further variables, such as [{ name: AWS_REGION, value: eu-west-1 }].

# Each of these names an existing Secret.
secrets:
  keys: "" # It holds TRITONE_API_KEYS, for the gateway.
  storage: "" # It holds the variables that let pods read the model, such as AWS_ACCESS_KEY_ID.
  compile: "" # It holds those that let the compile Jobs write there too. The default is `storage`.
noAuth: false # Set this to serve without keys.

replicas: 2 # This applies only without autoscaling.
resources: { requests: { cpu: "2", memory: 2Gi } } # The chart adds a GPU if `gpus` lists any.
shmSize: 1Gi
drainSeconds: 120 # Open streams get this long to finish when a replica or a balancer is stopped.
startSeconds: 3600 # A start may take this long, with its download and compiling.
maxUnavailable: 1 # This many replicas may be evicted at once.

# List the types of GPU to run on, as values-gpu.yaml does. With none, the replicas run on CPUs.
gpus: []
# Before an install or an upgrade, a Job compiles the engines for each type of GPU. It needs a free
# GPU of that type. With an http(s):// model there is nowhere to push to, so there is no Job.
compile: true
# These two apply to the replicas, and to the pods that fetch and compile for them.
nodeSelector: {}
tolerations: []

# The node cache keeps models for the pods of a node. Its type is one of these:
#   hostPath  A folder on each node. Pod Security must be `privileged`, both for the folder and for
#             the root container that sets its owner.
#   claim     An existing PersistentVolumeClaim that user 10001 can write. It passes `restricted`.
#   none      Each pod fetches for itself. It passes `restricted`.
nodeCache:
  type: hostPath
  path: /var/lib/tritone
  claim: ""
  sizeGB: 50

clusterCache:
  # To turn it on, give the storage's endpoint, such as https://s3.us-east-1.amazonaws.com.
  origin: ""
  image: nginxinc/nginx-unprivileged:stable
  sizeGB: 50
  resources: { requests: { cpu: 500m, memory: 256Mi } }

voices:
  # Name an existing ReadWriteMany PersistentVolumeClaim. Without one, no voice can be added.
  claim: ""

balancer:
  image: haproxy:2.6
  replicas: 2
  serviceType: ClusterIP # This is the type of the gateway's Service, which has no TLS.
  resources: { requests: { cpu: 500m, memory: 256Mi } }

# These lists hold NetworkPolicy peers, such as [{ podSelector: { matchLabels: { app: agent } } }].
allow:
  grpc: [] # Triton checks no key, so by default only the replicas' own gateways may call it.
  metrics: [{ namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: monitoring } } }]

# The pods have prometheus.io annotations. Turn this on if you use the Prometheus Operator.
podMonitor: { enabled: false, labels: {}, interval: 5s }

# KEDA asks for this many replicas:
#   (streams + refusals a second * secondsPerRefusal) / (a replica's capacity * target) + spare
# A replica's streams are its slots in use, or its audio seconds a second if those are more.
autoscaling:
  # To turn it on, give the URL of a Prometheus that labels its targets with `namespace` and `pod`.
  prometheus: ""
  min: 2
  max: 50
  target: 0.7
  spare: 1 # This many replicas are kept warm beyond the need.
  secondsPerRefusal: 1 # This suits an utterance of 5 s, which the client tries 5 times.
  window: 30s # Each metric is averaged over this time, which must span at least three scrapes.
  scaleDownSeconds: 300
  # This sets replicas aside for known peaks, for example:
  #   [{ timezone: Europe/Paris, start: 45 8 * * 1-5, end: 0 18 * * 1-5, replicas: 10 }]
  schedule: []
