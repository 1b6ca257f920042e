# Optional, for node-approver running as machine-approver in OpenShift's own Deployment.
# Heartbeats, which tell a locked-out node from one that is running.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-approver-node-leases
  namespace: kube-node-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: node-approver-node-leases
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: node-approver-node-leases}
subjects:
  - {kind: ServiceAccount, name: machine-approver-sa, namespace: openshift-cluster-machine-approver}
