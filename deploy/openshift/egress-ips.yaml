# Optional, for node-approver running as machine-approver in OpenShift's own Deployment.
# Lets an OVN EgressIP vouch for the address it has assigned to a node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: node-approver-egress-ips
rules:
  - apiGroups: [k8s.ovn.org]
    resources: [egressips]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: node-approver-egress-ips
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: node-approver-egress-ips}
subjects:
  - {kind: ServiceAccount, name: machine-approver-sa, namespace: openshift-cluster-machine-approver}
