# Generated from the chart by `cargo xtask manifests`.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: node-approver-agent
  namespace: "node-approver"
  labels:
    app.kubernetes.io/name: node-approver
    app.kubernetes.io/instance: "node-approver"
---
# The cluster fills in a token that does not expire. Deleting this Secret revokes it.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: node-approver-agent
  namespace: "node-approver"
  labels:
    app.kubernetes.io/name: node-approver
    app.kubernetes.io/instance: "node-approver"
  annotations:
    kubernetes.io/service-account.name: node-approver-agent
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: node-approver
    app.kubernetes.io/name: node-approver
  name: node-approver-agent
rules:
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [create, get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: node-approver
    app.kubernetes.io/name: node-approver
  name: node-approver-agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "node-approver-agent"
subjects:
  - kind: ServiceAccount
    name: node-approver-agent
    namespace: node-approver
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: node-approver
    app.kubernetes.io/name: node-approver
  name: node-approver-client-ca
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["extension-apiserver-authentication"]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: node-approver
    app.kubernetes.io/name: node-approver
  name: node-approver-client-ca
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "node-approver-client-ca"
subjects:
  - kind: ServiceAccount
    name: node-approver
    namespace: node-approver
