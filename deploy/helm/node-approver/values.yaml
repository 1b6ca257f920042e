# The configuration file (docs/configuration.md). A change takes effect without a restart.
# The rights to read what `machines`, `kubeletCA.configMap` and `recovery.withProof` need are granted along with it.
config:
  version: 1
# Files beside it, by name, such as an issuer's `keysFile` and `caFile` (docs/cloud.md).
configFiles: {}
# A ConfigMap of your own with the key config.yaml, to mount instead. The chart cannot see into it:
# repeat those three keys above, for the rights. With `helm template`, repeat `client` too.
existingConfigMap: ""

# Stops Kubernetes' own approver from admitting nodes past node-approver (docs/gate.md).
gate:
  # `auto`: on, unless `config.client.enabled` is false, this is a dry run, or the control plane is managed
  # or older than 1.30. Set `config.client.unknownHosts` to hold or admit. Or true, or false.
  enabled: auto
  # The longest that a node's new certificates last, such as 7d. It needs mutating admission policies.
  maxLifetime: ""

# cluster: approve for the cluster that the pods run in.
# hosted:  for one other cluster, from beside its control plane.
# fleet:   for many (docs/fleet.md).
mode: cluster
# In those two: the namespace in the other clusters that holds the records and the Lease.
workloadNamespace: node-approver
hosted:
  # The Secret and key with that cluster's kubeconfig.
  secretName: ""
  key: value
  # Its name in metrics and the audit log. Default: the release's.
  clusterName: ""
fleet:
  # Cluster API's Clusters with these labels, in this namespace. Default: all.
  selector: ""
  namespace: ""
  # What follows a Cluster's name in that of its kubeconfig's Secret.
  secretSuffix: -kubeconfig
  # Instead of Cluster API: a Secret with one kubeconfig for each cluster, under its name.
  secretName: ""
  # A ConfigMap with the clusters' own configurations: NAMESPACE_NAME.yaml for a Cluster, else NAME.yaml.
  configMap: ""

image:
  # No image is published. Build one with `cargo xtask dist` and push it to your own registry.
  repository: localhost/node-approver
  # Default: the chart's appVersion. A digest wins over the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# `auto`: 2, or 1 where only one node can take a pod or Helm cannot count them. Never more than
# there are control-plane nodes to run on. 0 installs just the rights, for a static pod or a systemd unit.
replicas: auto

# Decide and report, but write nothing.
dryRun: false
logFormat: text
logLevel: info
# The audit log, on standard output (docs/audit.md). Not in a dry run, and `--audit-log` in `extraArgs` wins.
auditLog: true
extraArgs: []
extraEnv: []

# On the host's network the approver runs before the pod network and cluster DNS exist.
# It applies only with `mode: cluster`.
hostNetwork: true
# Health and metrics. With hostNetwork, a port on the node.
port: 9292

# Where the API server is, if the `kubernetes` Service is not routed yet (no kube-proxy).
apiServer:
  host: ""
  port: 6443

# Secrets to mount, such as a management cluster's kubeconfig:
#   - {secretName: management, mountPath: /etc/management}
secretMounts: []

# The rights that only OpenShift needs: its CA bundles, and the SCC for the host's network.
# `auto` asks the cluster, which `helm template` cannot do: there, say true or false.
openshift: auto

# The DeclaredHost API, and the rights of the tokens that `hosts add --token` makes (docs/hosts.md).
# `auto` follows rbac.create. Or true, or false.
declaredHosts: auto

rbac:
  # false leaves all roles and bindings to you. The service account is still made.
  create: true
  # Who gets the read-only role for `doctor` and `explain`:
  #   - {kind: Group, name: on-call}
  viewers: []
  # Grant read on every supported inventory in all namespaces, whatever `config.machines` says.
  allInventories: false

# The agent brings a node back after its certificates have expired (docs/agent.md).
agent:
  # A DaemonSet puts it on every node as a systemd unit, and keeps it current. Its pods are root on
  # their nodes (docs/threat-model.md). Set `config.recovery.withProof` too.
  install: false
  # Its flags there, such as --key=tpm:/dev/tpmrm0.
  extraArgs: []
  # Without `install`: make just the identity that it asks with, for agents that you install.
  enabled: false

resources:
  requests: {cpu: 10m, memory: 64Mi}
  # A larger request raises this with it.
  limits: {memory: 256Mi}

priorityClassName: system-cluster-critical
# A quota for that class, without which GKE refuses the pods. `auto` goes by the cluster's version.
resourceQuota: auto

# The pod's token can approve any node's certificate, so it stays off workers.
# `auto`: unless the control plane has no Nodes, or your `nodeSelector` or `affinity` chooses others.
# `helm template` cannot see the Nodes, and also allows those of well-known managed services. Or true, or false.
controlPlaneOnly: auto
nodeSelector:
  kubernetes.io/os: linux
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference:
          matchExpressions:
            - {key: node-role.kubernetes.io/control-plane, operator: Exists}

# The taints of a cluster that is still coming up. Not every taint: a pod must leave a node
# that is drained or dead.
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  - {key: node-role.kubernetes.io/master, operator: Exists}
  - {key: node-role.kubernetes.io/etcd, operator: Exists}
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: node.kubernetes.io/not-ready, operator: Exists}
  - {key: node.kubernetes.io/network-unavailable, operator: Exists}
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
  - {key: node.cluster.x-k8s.io/uninitialized, operator: Exists}
  - {key: node.cilium.io/agent-not-ready, operator: Exists}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 120}

podAnnotations: {}
podLabels: {}

# Replaces the rollout strategy (docs/upgrade.md).
strategy: {}

# Before an upgrade changes anything, a pod must get ready with the new image and values.
preflight:
  # `auto`: when Helm finds an approver at work, on Kubernetes 1.29 or later. Or true, or false.
  enabled: auto
  # Its port while the running pods have `port`. Default: `port` plus 2.
  # port: 9294

# Only with two replicas or more.
podDisruptionBudget:
  enabled: true

# Both need the Prometheus Operator. The labels are those by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
