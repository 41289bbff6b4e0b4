# docs/kubernetes.md takes a cluster from nothing to a capped rack.

# Build it from the Dockerfile, and push it where the cluster can pull it.
image:
  repository: wattshed
  tag: ""  # else the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# While this is true, the front end only counts what runs. It may change no pod, and none is gated.
observe: true

# The namespaces whose GPU pods Wattshed places.
gate:
  namespaces: []
  # Add the gate to new pods. It needs MutatingAdmissionPolicy, which is on by default from 1.36.
  add: true
  # Turn away a pod that has no gate, and let only the front end and administrators lift one.
  require: true

frontEnd:
  replicas: 2
  bindTimeout: 2m
  gangGrace: 1m
  resources:
    requests: {cpu: 250m, memory: 256Mi}

allocator:
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 512Mi}

facility:
  replicas: 1
  resources:
    requests: {cpu: 50m, memory: 128Mi}

telemetry:
  replicas: 1
  # A Secret whose telemetry.toml lists BMCs and PDUs to poll. See docs/meters.md.
  configSecret: ""
  resources:
    requests: {cpu: 50m, memory: 128Mi}

history:
  replicas: 1
  resources:
    requests: {cpu: 100m, memory: 256Mi}

console:
  replicas: 1
  resources:
    requests: {cpu: 50m, memory: 128Mi}

# Reads each card's identity, power limit, health and draw on the nodes. It has no limits on cores
# or memory, since it would take those for the host's.
discovery:
  enabled: true
  nodeSelector:
    nvidia.com/gpu.present: "true"
  tolerations:
    - operator: Exists
  # The runtime that gives a container NVIDIA's driver. Empty, it is the default one.
  runtimeClassName: nvidia

nats:
  image: nats:2.10.27-alpine
  storage: 10Gi
  storageClassName: ""
  resources:
    requests: {cpu: 250m, memory: 256Mi}

# A Secret with a password for each user of the bus, and the key console-token. Without one, the
# chart makes them at the first install. Give one where the chart is rendered with no cluster.
existingSecret: ""

# For all but discovery. Keep the cell off the nodes that it may drain.
nodeSelector: {}
tolerations: []
priorityClassName: ""
