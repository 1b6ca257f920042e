# Generated from the chart by `cargo xtask manifests`.
---
apiVersion: v1
kind: Pod
metadata:
  name: "node-approver-preflight"
  namespace: "node-approver"
  labels:
    # Not the Deployment's: the Service and the disruption budget must not count this pod.
    app.kubernetes.io/name: node-approver-preflight
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  restartPolicy: Never
  # One that is left behind gives its port back.
  activeDeadlineSeconds: 600
  serviceAccountName: "node-approver"
  hostNetwork: true
  # The node's resolver: cluster DNS may be waiting for the nodes that wait for this pod.
  dnsPolicy: Default
  priorityClassName: system-cluster-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
  - key: node-role.kubernetes.io/control-plane
    operator: Exists
  - key: node-role.kubernetes.io/master
    operator: Exists
  - key: node-role.kubernetes.io/etcd
    operator: Exists
  - key: CriticalAddonsOnly
    operator: Exists
  - key: node.kubernetes.io/not-ready
    operator: Exists
  - key: node.kubernetes.io/network-unavailable
    operator: Exists
  - key: node.cloudprovider.kubernetes.io/uninitialized
    operator: Exists
  - key: node.cluster.x-k8s.io/uninitialized
    operator: Exists
  - key: node.cilium.io/agent-not-ready
    operator: Exists
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 120
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
      - preference:
          matchExpressions:
          - key: node-role.kubernetes.io/control-plane
            operator: Exists
        weight: 100
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions:
          - key: node-role.kubernetes.io/control-plane
            operator: Exists
        - matchExpressions:
          - key: node-role.kubernetes.io/master
            operator: Exists
        - matchExpressions:
          - key: alibabacloud.com/nodepool-id
            operator: Exists
        - matchExpressions:
          - key: cloud.google.com/gke-nodepool
            operator: Exists
        - matchExpressions:
          - key: doks.digitalocean.com/node-id
            operator: Exists
        - matchExpressions:
          - key: eks.amazonaws.com/compute-type
            operator: Exists
        - matchExpressions:
          - key: eks.amazonaws.com/nodegroup
            operator: Exists
        - matchExpressions:
          - key: hypershift.openshift.io/nodePool
            operator: Exists
        - matchExpressions:
          - key: ibm-cloud.kubernetes.io/worker-id
            operator: Exists
        - matchExpressions:
          - key: k8s.scaleway.com/pool
            operator: Exists
        - matchExpressions:
          - key: kubernetes.azure.com/cluster
            operator: Exists
        - matchExpressions:
          - key: lke.linode.com/pool-id
            operator: Exists
        - matchExpressions:
          - key: oke.oraclecloud.com/node.info.private_subnet
            operator: Exists
  securityContext:
    # No runAsUser: the image has a numeric one, and OpenShift assigns its own.
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  volumes:
    - name: config
      configMap: {name: "node-approver-config"}
  initContainers:
    - name: node-approver
      restartPolicy: Always
      image: "localhost/node-approver:0.1.0"
      imagePullPolicy: IfNotPresent
      resources:
        limits:
          memory: 256Mi
        requests:
          cpu: 10m
          memory: 64Mi
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        readOnlyRootFilesystem: true
      # Shows a fatal error in the pod's status, which needs no serving certificate to read.
      terminationMessagePolicy: FallbackToLogsOnError
      args:
        - run
        - --config=/etc/node-approver/config.yaml
        - --namespace=node-approver
        - --listen=:9294
        - --log-format=text
        - --log-level=info
        - --dry-run
      ports:
        - {name: http, containerPort: 9294}
      volumeMounts:
        # The whole volume: a subPath mount would never see a change.
        - {name: config, mountPath: /etc/node-approver, readOnly: true}
      startupProbe:
        httpGet: {path: /readyz, port: 9294}
        periodSeconds: 2
        timeoutSeconds: 5
        failureThreshold: 150
  containers:
    - name: done
      image: "localhost/node-approver:0.1.0"
      imagePullPolicy: IfNotPresent
      resources:
        limits:
          memory: 256Mi
        requests:
          cpu: 10m
          memory: 64Mi
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        readOnlyRootFilesystem: true
      # Shows a fatal error in the pod's status, which needs no serving certificate to read.
      terminationMessagePolicy: FallbackToLogsOnError
      args: [--version]
