# Optional, for node-approver running as machine-approver in OpenShift's own Deployment.
# Events on held requests, which `oc describe csr` shows.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-approver-events
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: node-approver-events
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: node-approver-events}
subjects:
  - {kind: ServiceAccount, name: machine-approver-sa, namespace: openshift-cluster-machine-approver}
