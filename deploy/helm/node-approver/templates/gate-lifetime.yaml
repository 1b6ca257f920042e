{{- $gate := .Values.gate | default dict }}
{{- if and $gate.maxLifetime (ne (toString $gate.enabled) "false") }}
{{- with include "node-approver.gate.whyOff" . }}
  {{- fail (print "gate.maxLifetime needs this release's gate, which is off: " .) }}
{{- end }}
{{- $seconds := 0 }}
{{- range regexFindAll "[0-9]+[dhms]" $gate.maxLifetime -1 }}
  {{- $unit := regexFind "[dhms]" . }}
  {{- $seconds = trimSuffix $unit . | atoi | mul (get (dict "d" 86400 "h" 3600 "m" 60 "s" 1) $unit) | add $seconds }}
{{- end }}
{{- if or (lt $seconds 600) (gt $seconds 31536000) }}
  {{- fail (printf "gate.maxLifetime is %s; use between 10m and 365d, such as 7d" $gate.maxLifetime) }}
{{- end }}
{{- $version := ternary "v1" "" (semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version) }}
{{- range list "v1beta1" "v1alpha1" }}
  {{- if and (not $version) ($.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .)) }}{{ $version = . }}{{ end }}
{{- end }}
{{- if not $version }}
  {{- fail "gate.maxLifetime needs Kubernetes 1.36, or the feature gate MutatingAdmissionPolicy with its API; see docs/gate.md" }}
{{- end }}
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: node-approver-lifetime
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - apiGroups: [certificates.k8s.io]
        apiVersions: ["*"]
        resources: [certificatesigningrequests]
        operations: [CREATE]
  matchConditions:
    - name: kubelet-request
      expression: object.spec.signerName in ['kubernetes.io/kube-apiserver-client-kubelet', 'kubernetes.io/kubelet-serving']
    - name: too-long
      expression: "!has(object.spec.expirationSeconds) || object.spec.expirationSeconds > {{ $seconds }}"
    # A proof signs the lifetime, and would not survive the change. A node's own requests need none.
    - name: without-a-proof
      expression: >-
        request.userInfo.username.startsWith('system:node:') ||
        !('node-approver/proof' in object.metadata.?annotations.orValue({}))
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: "[JSONPatch{op: 'add', path: '/spec/expirationSeconds', value: {{ $seconds }}}]"
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: node-approver-lifetime
spec:
  policyName: node-approver-lifetime
{{- end }}
