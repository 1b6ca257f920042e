# For node-approver running as machine-approver in OpenShift's own Deployment. That service account
# can already read ConfigMaps. This lets it write the node records, so that history survives a
# restart, and the ConfigMap node-approver-status.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-approver-records
  namespace: openshift-cluster-machine-approver
rules:
  # Changing a record's owner reference needs delete.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: node-approver-records
  namespace: openshift-cluster-machine-approver
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: node-approver-records}
subjects:
  - {kind: ServiceAccount, name: machine-approver-sa, namespace: openshift-cluster-machine-approver}
