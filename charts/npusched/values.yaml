# No image is published yet. docs/install.md says how to build and push one.
image:
  repository: npusched
  tag: ""  # empty: the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The values of spec.schedulerName to serve.
schedulerNames: [npu-scheduler]

# The settings file of both daemons. The chart sets `namespace` and `schedulerNames`.
settings: {}

# Python modules for `settings.weighers.NAME.path`: by file name, or in a ConfigMap of your own.
customWeighers:
  files: {}
  existingConfigMap: ""

# A Secret to mount at /etc/prometheus-login, for `settings.metrics.tokenFile` and `.caFile`.
prometheusSecret: ""

logLevel: info

# Create volcano-system and mindx-dl if they are missing. They are never deleted.
# Under Argo CD, read docs/install.md before you turn this or createQueues off.
createNamespaces: true

# Create Volcano's Queues `default` and `root` if their CRD is installed and they are missing.
# They are never deleted.
createQueues: true

scheduler:
  replicas: 2
  image:
    repository: registry.k8s.io/kube-scheduler
    tag: ""  # empty: the cluster's version, without a vendor's suffix
    pullPolicy: IfNotPresent
  extraArgs: []
  resources:
    requests: {cpu: 200m, memory: 256Mi}
    limits: {memory: 4Gi}

# It runs in the scheduler's pods.
extender:
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 2Gi}

operator:
  replicas: 2
  dryRun: false  # log what would be done, and change nothing
  resources:
    requests: {cpu: 200m, memory: 256Mi}
    limits: {memory: 2Gi}

# For the pods of both Deployments.
priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations: []
affinity: {}  # empty: replicas prefer different nodes
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

podDisruptionBudget:
  enabled: true

# Keeps tenants from writing chip annotations or another's name, and our own accounts to what they
# need to write.
# Skipped before Kubernetes 1.30, which lacks the API.
admissionPolicy:
  enabled: true
  # Trusted besides our scheduler, kube-system's accounts and cluster administrators.
  # Add the device plugin's account if it runs outside kube-system.
  trustedUsers:
    - system:serviceaccount:volcano-system:volcano-scheduler
  # May give anyone's name in npusched.io/user, as a portal that submits jobs for people must.
  trustedSubmitters: []

# Closes every port of our pods but those of the probes and metrics.
networkPolicy:
  enabled: true
  from: []  # who may connect, as NetworkPolicy peers; empty: anyone
  egress: []  # NetworkPolicy rules for the API server, DNS and Prometheus; empty: anywhere

monitoring:
  # Metrics name every tenant, so /metrics wants the token of an account that may `get` /metrics.
  authorization: true
  tokenSecret: false  # keep such a token in the Secret <release>-metrics; a ServiceMonitor implies it
  labels: {}  # by which your Prometheus selects the next two
  serviceMonitor:
    enabled: false
    interval: 30s
  alerts:
    enabled: false
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
