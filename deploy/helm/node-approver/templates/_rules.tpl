{{/* docs/operations.md says which feature needs each right. */}}

{{- define "node-approver.rules.cluster" }}
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests/approval]
  verbs: [update]
- apiGroups: [certificates.k8s.io]
  resources: [signers]
  resourceNames: [kubernetes.io/kube-apiserver-client-kubelet, kubernetes.io/kubelet-serving, node-approver.io/drill]
  verbs: [approve]
{{- include "node-approver.rules.reading" . }}
{{- end }}

{{- define "node-approver.rules.reading" }}
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicybindings]
  resourceNames: [node-approver-gate]
  verbs: [get, list, watch]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterrolebindings]
  verbs: [list]
- apiGroups: [networking.k8s.io]
  resources: [servicecidrs]
  verbs: [list, watch]
- apiGroups: [config.openshift.io]
  resources: [networks]
  verbs: [get]
- apiGroups: [network.openshift.io]
  resources: [hostsubnets]
  verbs: [get, list, watch]
- apiGroups: [k8s.ovn.org]
  resources: [egressips]
  verbs: [list, watch]
{{- end }}

{{- define "node-approver.rules.own" }}
# Changing a record's owner reference needs delete.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update]
- apiGroups: [node-approver.io]
  resources: [declaredhosts/status]
  verbs: [update]
{{- include "node-approver.rules.hosts" . }}
{{- end }}

{{- define "node-approver.rules.hosts" }}
- apiGroups: [node-approver.io]
  resources: [declaredhosts]
  verbs: [get, list, watch]
{{- end }}

{{- define "node-approver.rules.joining" }}
# For the tokens of `hosts add --token`: what kubeadm grants its own, but for being approved.
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests]
  verbs: [create, get, list, watch]
- apiGroups: [""]
  resources: [nodes]
  verbs: [get]
{{- end }}

{{- define "node-approver.rules.kubeadm" }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [kubeadm-config, kubelet-config, kube-proxy]
  verbs: [get]
# For a control-plane machine. It is encrypted with --certificate-key, and kubeadm deletes it after two hours.
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [kubeadm-certs]
  verbs: [get]
{{- end }}

{{- define "node-approver.rules.default" }}
# Events about cluster-scoped objects live in this namespace.
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- include "node-approver.rules.service" . }}
{{- end }}

{{- define "node-approver.rules.service" }}
- apiGroups: [""]
  resources: [services]
  resourceNames: [kubernetes]
  verbs: [get, list, watch]
{{- end }}

{{- define "node-approver.rules.heartbeats" }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get]
{{- end }}

{{- define "node-approver.rules.warnings" }}
- apiGroups: [""]
  resources: [events]
  verbs: [list]
{{- end }}

{{- define "node-approver.rules.records" }}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch]
{{- include "node-approver.rules.hosts" . }}
{{- end }}

{{- define "node-approver.rules.agents" }}
- apiGroups: [""]
  resources: [serviceaccounts]
  resourceNames: [node-approver-agent]
  verbs: [get]
{{- end }}

{{- define "node-approver.rules.tokens" }}
- apiGroups: [bootstrap.cluster.x-k8s.io]
  resources: [kubeadmconfigs]
  verbs: [list, watch]
{{- end }}

{{- define "node-approver.rules.asking" }}
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests]
  verbs: [create, get]
{{- end }}

{{/* Takes a list of names. */}}
{{- define "node-approver.rules.configmaps" }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: {{ toJson . }}
  verbs: [get, list, watch]
{{- end }}

{{- define "node-approver.rules.scc" }}
- apiGroups: [security.openshift.io]
  resources: [securitycontextconstraints]
  resourceNames: [hostnetwork-v2]
  verbs: [use]
{{- end }}

{{- define "node-approver.rules.installer" }}
# No lesser constraint allows both the host's processes and its files to root.
- apiGroups: [security.openshift.io]
  resources: [securitycontextconstraints]
  resourceNames: [privileged]
  verbs: [use]
{{- end }}

{{/* Every supported inventory, as a map from API group to resource. */}}
{{- define "node-approver.inventories" }}
machine.openshift.io: machines
cluster.x-k8s.io: machines
cluster.k8s.io: machines
machine.sapcloud.io: machines
metal3.io: baremetalhosts
karpenter.sh: nodeclaims
{{- end }}

{{/* Takes a map from API group to resource. */}}
{{- define "node-approver.rules.inventories" }}
{{- range $group, $resource := . }}
- apiGroups: [{{ $group }}]
  resources: [{{ $resource }}]
  verbs: [get, list, watch]
{{- end }}
{{- end }}
