{{/* Where the pods run, and what the cluster's Nodes tell about it. */}}

{{/*
Not empty if the chart can look at the cluster. `helm template` cannot, and whoever may not create
roles may not be allowed to.
*/}}
{{- define "node-approver.seesCluster" -}}
{{- if dig "create" true .Values.rbac }}{{ if lookup "v1" "Namespace" "" "kube-system" }}true{{ end }}{{ end }}
{{- end }}

{{- define "node-approver.nodeLabels" }}
# Kubernetes lets no node give itself one of these.
controlPlane: [node-role.kubernetes.io/control-plane, node-role.kubernetes.io/master]
managed:
  - alibabacloud.com/nodepool-id
  - cloud.google.com/gke-nodepool
  - doks.digitalocean.com/node-id
  - eks.amazonaws.com/compute-type
  - eks.amazonaws.com/nodegroup
  - hypershift.openshift.io/nodePool
  - ibm-cloud.kubernetes.io/worker-id
  - k8s.scaleway.com/pool
  - kubernetes.azure.com/cluster
  - lke.linode.com/pool-id
  - oke.oraclecloud.com/node.info.private_subnet
{{- end }}

{{/*
Counts Nodes: `all`, those of the `controlPlane`, those of them that are `selected` by
`nodeSelector`, and those `inCloud`. The result is kept, since the list can be long.
*/}}
{{- define "node-approver.nodes" -}}
{{- if not (hasKey .Values "_nodes") }}
  {{- $known := include "node-approver.nodeLabels" . | fromYaml }}
  {{- $count := dict "all" 0 "controlPlane" 0 "selected" 0 "inCloud" 0 }}
  {{- if include "node-approver.seesCluster" . }}
    {{- range $node := (lookup "v1" "Node" "" "").items }}
      {{- $labels := dig "metadata" "labels" dict $node }}
      {{- $is := dict "all" true "inCloud" (dig "spec" "providerID" "" $node) }}
      {{- range $known.managed }}{{ if hasKey $labels . }}{{ $_ := set $is "inCloud" true }}{{ end }}{{ end }}
      {{- range $known.controlPlane }}{{ if hasKey $labels . }}{{ $_ := set $is "controlPlane" true }}{{ end }}{{ end }}
      {{- $_ := set $is "selected" $is.controlPlane }}
      {{- range $key, $value := $.Values.nodeSelector }}
        {{- if ne (dig $key "<none>" $labels) $value }}{{ $_ := set $is "selected" false }}{{ end }}
      {{- end }}
      {{- range $key, $holds := $is }}{{ if $holds }}{{ $_ := set $count $key (add1 (get $count $key)) }}{{ end }}{{ end }}
    {{- end }}
  {{- end }}
  {{- $_ := set .Values "_nodes" $count }}
{{- end }}
{{- toYaml .Values._nodes }}
{{- end }}

{{/* Not empty if a provider runs the control plane. */}}
{{- define "node-approver.isManaged" -}}
{{- $nodes := include "node-approver.nodes" . | fromYaml }}
{{- $byVersion := regexMatch `-eks-|-gke\.` .Capabilities.KubeVersion.GitVersion }}
{{- if and (not $nodes.controlPlane) (or $nodes.inCloud $byVersion) }}true{{ end }}
{{- end }}

{{/*
`controlPlane`; or `unseen`, where there may be one control-plane node, many or none; or nothing,
where there is none or the operator has chosen other nodes.
*/}}
{{- define "node-approver.placement" -}}
{{- $wanted := dig "controlPlaneOnly" "auto" .Values.AsMap | toString }}
{{- $nodes := include "node-approver.nodes" . | fromYaml }}
{{- $ownAffinity := dig "nodeAffinity" "requiredDuringSchedulingIgnoredDuringExecution" "" (.Values.affinity | default dict) }}
{{- $ownSelector := omit (.Values.nodeSelector | default dict) "kubernetes.io/os" "kubernetes.io/arch" }}
{{- if and $ownAffinity (eq $wanted "true") }}
  {{- fail "controlPlaneOnly=true would replace your required nodeAffinity; leave one of them out" }}
{{- else if or $ownAffinity (eq $wanted "false") }}
{{- else if or $nodes.selected (eq $wanted "true") -}}
  controlPlane
{{- else if not (or $nodes.all $ownSelector (include "node-approver.isManaged" .)) -}}
  unseen
{{- end }}
{{- end }}

{{- define "node-approver.affinity" -}}
{{- $affinity := .Values.affinity | default dict | deepCopy }}
{{- with include "node-approver.placement" . }}
  {{- $known := include "node-approver.nodeLabels" $ | fromYaml }}
  {{- $terms := list }}
  {{- range concat $known.controlPlane (ternary $known.managed list (eq . "unseen")) }}
    {{- $terms = append $terms (dict "matchExpressions" (list (dict "key" . "operator" "Exists"))) }}
  {{- end }}
  {{- $required := dict "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) }}
  {{- $affinity = merge $affinity (dict "nodeAffinity" $required) }}
{{- end }}
{{- toYaml $affinity }}
{{- end }}

{{/* No more than there are nodes for: one more would stay pending, and its budget block a drain. */}}
{{- define "node-approver.replicas" -}}
{{- $nodes := include "node-approver.nodes" . | fromYaml }}
{{- $placement := include "node-approver.placement" . }}
{{- $room := ternary $nodes.selected $nodes.all (not (empty $placement)) | int }}
{{- if eq (toString .Values.replicas) "auto" }}
  {{- min 2 ($room | default 1) }}
{{- else if and $placement $room }}
  {{- min .Values.replicas $room }}
{{- else }}
  {{- int .Values.replicas }}
{{- end }}
{{- end }}
