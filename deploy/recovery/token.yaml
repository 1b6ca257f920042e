# A credential that outlasts a shutdown, for the static pod or the systemd unit. The cluster fills
# in `token` and `ca.crt`. Deleting this Secret revokes the token.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: node-approver-recovery
  namespace: node-approver
  annotations:
    kubernetes.io/service-account.name: node-approver
