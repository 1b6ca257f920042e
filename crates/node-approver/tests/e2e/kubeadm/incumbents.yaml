# What matters to an image in the Deployments of the programs that it replaces: user, file modes,
# entrypoint, read-only root and role. The test sets the image, and scales each up in turn.

# OpenShift. Only the configuration vouches for the worker, so it must have been read.
apiVersion: v1
kind: Namespace
metadata: {name: openshift-cluster-machine-approver}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: machine-approver-sa, namespace: openshift-cluster-machine-approver}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: machine-approver}
rules:
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [get, list, watch]}
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [update]}
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [kubernetes.io/kube-apiserver-client-kubelet, kubernetes.io/kubelet-serving]
    verbs: [approve]
  - {apiGroups: [''], resources: [nodes, configmaps], verbs: [get, list, watch]}
  - {apiGroups: [machine.openshift.io], resources: [machines], verbs: [get, list, watch]}
  - {apiGroups: [config.openshift.io], resources: [clusteroperators], verbs: [get, list, watch, create]}
  - {apiGroups: [config.openshift.io], resources: [clusteroperators/status], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: machine-approver}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: machine-approver}
subjects: [{kind: ServiceAccount, name: machine-approver-sa, namespace: openshift-cluster-machine-approver}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: machine-approver, namespace: openshift-cluster-machine-approver}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update, delete]}
  - {apiGroups: [''], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: machine-approver, namespace: openshift-cluster-machine-approver}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: machine-approver}
subjects: [{kind: ServiceAccount, name: machine-approver-sa, namespace: openshift-cluster-machine-approver}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: config, namespace: openshift-cluster-machine-approver}
data:
  config.yaml: '{version: 1, hosts: [{name: worker-1, addresses: [192.0.2.11]}]}'
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: machine-approver, namespace: openshift-cluster-machine-approver}
spec:
  replicas: 0
  selector: {matchLabels: {app: approver}}
  template:
    metadata: {labels: {app: approver}}
    spec:
      hostNetwork: true
      serviceAccountName: machine-approver-sa
      containers:
        - name: approver
          image: localhost/incumbent:1
          command: [/usr/bin/machine-approver]
          args: [--config=/var/run/configmaps/config/config.yaml, -v=2, --logtostderr]
          env: [{name: METRICS_PORT, value: '9191'}]
          securityContext: {readOnlyRootFilesystem: true}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts: [{name: config, mountPath: /var/run/configmaps/config}]
      # Decimal, so 0670.
      volumes: [{name: config, configMap: {name: config, optional: true, defaultMode: 440}}]
---
# HyperShift. It sets a user and no group.
apiVersion: v1
kind: Namespace
metadata: {name: hosted}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: machine-approver, namespace: hosted}
rules: [{apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [get, list, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: machine-approver, namespace: hosted}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: machine-approver}
subjects: [{kind: ServiceAccount, name: default, namespace: hosted}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: machine-approver, namespace: hosted}
spec:
  replicas: 0
  selector: {matchLabels: {app: approver}}
  template:
    metadata: {labels: {app: approver}}
    spec:
      securityContext: {runAsUser: 1001}
      containers:
        - name: approver
          image: localhost/incumbent:1
          command: [/usr/bin/machine-approver]
          args:
            - --apigroup=cluster.x-k8s.io
            - --workload-cluster-kubeconfig=/etc/kubernetes/kubeconfig/kubeconfig
            - --machine-namespace=hosted
            - --disable-status-controller
          securityContext: {readOnlyRootFilesystem: true}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts: [{name: workload, mountPath: /etc/kubernetes/kubeconfig}]
      # 0640.
      volumes: [{name: workload, secret: {secretName: workload, defaultMode: 416}}]
---
# kubelet-csr-approver's chart. It sets arguments, and cannot set a command.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kubelet-csr-approver, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubelet-csr-approver}
rules:
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [get, list, watch]}
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [update]}
  - {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [kubernetes.io/kubelet-serving], verbs: [approve]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kubelet-csr-approver}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubelet-csr-approver}
subjects: [{kind: ServiceAccount, name: kubelet-csr-approver, namespace: kube-system}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kubelet-csr-approver, namespace: kube-system}
spec:
  replicas: 0
  selector: {matchLabels: {app: approver}}
  template:
    metadata: {labels: {app: approver}}
    spec:
      serviceAccountName: kubelet-csr-approver
      containers:
        - name: approver
          image: localhost/incumbent:1
          args: [-metrics-bind-address, ':8080', -health-probe-bind-address, ':8081', -leader-election]
          env:
            - {name: PROVIDER_REGEX, value: '^worker-\d+$'}
            - {name: BYPASS_DNS_RESOLUTION, value: 'true'}
          livenessProbe: {httpGet: {path: /healthz, port: 8081}}
          securityContext:
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
