# A trial beside the approver that you run today (docs/migrate-trial.md). It can write nothing.
# The pod waits for the ConfigMap `config`, which that page has you create.
apiVersion: v1
kind: Namespace
metadata:
  name: node-approver-trial
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trial
  namespace: node-approver-trial
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: node-approver-trial
rules:
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [machine.openshift.io, cluster.x-k8s.io], resources: [machines], verbs: [list, watch]}
  # Whether Kubernetes admits nodes by itself.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicybindings]
    resourceNames: [node-approver-gate]
    verbs: [list, watch]
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], verbs: [list]}
  # The Services' addresses, which no node may have.
  - {apiGroups: [""], resources: [services], resourceNames: [kubernetes], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list, watch]}
  - {apiGroups: [config.openshift.io], resources: [networks], verbs: [get]}
  # Egress addresses.
  - {apiGroups: [network.openshift.io], resources: [hostsubnets], verbs: [get, list, watch]}
  - {apiGroups: [k8s.ovn.org], resources: [egressips], verbs: [list, watch]}
  # Nodes' heartbeats.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
  # The CA of the certificates that kubelets have now.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [csr-controller-ca, kubelet-serving-ca, kube-root-ca.crt]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: node-approver-trial
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: node-approver-trial}
subjects:
  - {kind: ServiceAccount, name: trial, namespace: node-approver-trial}
---
# It finds no records, and keeps what it learns in memory.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trial
  namespace: node-approver-trial
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: trial
  namespace: node-approver-trial
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: trial}
subjects:
  - {kind: ServiceAccount, name: trial, namespace: node-approver-trial}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trial
  namespace: node-approver-trial
spec:
  selector:
    matchLabels: {app: node-approver-trial}
  template:
    metadata:
      labels: {app: node-approver-trial}
    spec:
      serviceAccountName: trial
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node-role.kubernetes.io/master, operator: Exists}
      containers:
        - name: node-approver
          image: localhost/node-approver
          args: [run, --dry-run, "--listen=:9292", --config=/etc/node-approver/config.yaml]
          ports:
            - {name: metrics, containerPort: 9292}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/node-approver, readOnly: true}
      volumes:
        - name: config
          configMap: {name: config}
