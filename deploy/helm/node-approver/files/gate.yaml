# The gate (docs/gate.md). Under it only node-approver and people admit nodes, so first set
# client.unknownHosts to hold or admit. It is not for a managed control plane.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: node-approver-gate
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [certificates.k8s.io]
        apiVersions: ["*"]
        resources: [certificatesigningrequests/approval]
        operations: [UPDATE]
  matchConditions:
    - name: kubelet-client-request
      expression: oldObject.spec.signerName == 'kubernetes.io/kube-apiserver-client-kubelet'
    - name: not-approved-yet
      expression: "!oldObject.?status.?conditions.orValue([]).exists(c, c.type == 'Approved')"
  variables:
    # Other approvers write this reason too. Kubernetes' own is known by its words or by its user,
    # since a release may change the first and an installer the second.
    - name: byKubernetes
      expression: >-
        object.?status.?conditions.orValue([]).filter(c,
        c.type == 'Approved' && c.?reason.orValue('') == 'AutoApproved' && (
        c.?message.orValue('') in [
        'Auto approving kubelet client certificate after SubjectAccessReview.',
        'Auto approving self kubelet client certificate after SubjectAccessReview.'] ||
        request.userInfo.username in [
        'system:serviceaccount:kube-system:certificate-controller',
        'system:kube-controller-manager']))
  validations:
    # Only the word "self" shows that a node asks in its own name. The API server sets both times.
    - expression: >-
        variables.byKubernetes.all(c,
        oldObject.spec.username.startsWith('system:node:') &&
        c.?message.orValue('').contains(' self ') &&
        timestamp(c.lastUpdateTime) - timestamp(oldObject.metadata.creationTimestamp) >= duration('5m'))
      reason: Forbidden
      message: >-
        node-approver decides who joins, and has the first 5 minutes of a renewal;
        `node-approver explain` says why a request waits
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: node-approver-gate
spec:
  policyName: node-approver-gate
  validationActions: [Deny]
