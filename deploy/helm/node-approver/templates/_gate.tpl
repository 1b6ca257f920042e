{{/* Whether this release has the gate (docs/gate.md). */}}

{{/* Not empty if the approver writes nothing. */}}
{{- define "node-approver.isDryRun" -}}
{{- if or .Values.dryRun (has "--dry-run" (.Values.extraArgs | default list)) }}true{{ end }}
{{- end }}

{{/* The configuration's `client`. */}}
{{- define "node-approver.client" -}}
{{- $config := .Values.config }}
{{- if and .Values.existingConfigMap (include "node-approver.seesCluster" .) }}
  {{- with lookup "v1" "ConfigMap" .Release.Namespace .Values.existingConfigMap | dig "data" "config.yaml" "" }}
    {{- $config = fromYaml . }}
  {{- end }}
{{- end }}
{{- $config.client | default dict | toYaml }}
{{- end }}

{{/* Whose gate the cluster has now: `ours`, `another`, or nothing. */}}
{{- define "node-approver.gate.owner" -}}
{{- if and (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) (eq (include "node-approver.mode" .) "cluster") (include "node-approver.seesCluster" .) }}
  {{- with lookup "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicyBinding" "" "node-approver-gate" }}
    {{- $notes := dig "metadata" "annotations" dict . }}
    {{- $isOurs := and (eq (get $notes "meta.helm.sh/release-name") $.Release.Name) (eq (get $notes "meta.helm.sh/release-namespace") $.Release.Namespace) }}
    {{- ternary "ours" "another" $isOurs }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Why this release has no gate, or nothing if it has. Stops the install where it must ask. */}}
{{- define "node-approver.gate.whyOff" -}}
{{- $wanted := dig "enabled" "auto" (.Values.gate | default dict) | toString }}
{{- $client := include "node-approver.client" . | fromYaml }}
{{- $answer := $client.unknownHosts | default "" | toString | lower }}
{{- $owner := include "node-approver.gate.owner" . }}
{{- if not (has $answer (list "" "hold" "admit")) }}
  {{- fail (printf "client.unknownHosts is %q; use hold or admit" $answer) }}
{{- end }}

{{- /* In these cases a gate would leave nobody to approve a join, or cannot be had. */}}
{{- $why := "" }}
{{- if eq $wanted "false" }}
  {{- $why = "gate.enabled is false" }}
{{- else if ne (include "node-approver.mode" .) "cluster" }}
  {{- $why = "this release approves for other clusters" }}
{{- else if include "node-approver.isDryRun" . }}
  {{- $why = "a dry run approves nothing" }}
{{- else if has (dig "enabled" true $client | toString | lower) (list "false" "no" "off") }}
  {{- $why = "client.enabled is false" }}
{{- else if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
  {{- $why = "it needs Kubernetes 1.30" }}
{{- end }}
{{- if and $why (eq $wanted "true") (ne (include "node-approver.mode" .) "fleet") }}
  {{- fail (print "gate.enabled is true, but " $why "; set it to auto") }}
{{- end }}

{{- if $why }}
  {{- $why }}
{{- else if eq $owner "another" -}}
  the cluster has one already, which is not this release's
{{- else if eq $owner "ours" }}
  {{- /* It stays, whatever nodes have since written about themselves. */}}
{{- else if and (eq $wanted "auto") (not (dig "create" true .Values.rbac)) -}}
  rbac.create is false
{{- else if and (eq $wanted "auto") (include "node-approver.isManaged" .) -}}
  a provider runs the control plane
{{- else if $answer }}
{{- else if include "node-approver.seesCluster" . }}
  {{- range (lookup "rbac.authorization.k8s.io/v1" "ClusterRoleBinding" "" "").items }}
    {{- if and .subjects (eq .roleRef.name "system:certificates.k8s.io:certificatesigningrequests:nodeclient") }}
      {{- fail (include "node-approver.gate.question" (dict "root" $ "binding" .metadata.name)) }}
    {{- end }}
  {{- end }}
{{- else if eq $wanted "auto" -}}
  client.unknownHosts is not set to hold or admit, and Helm cannot see whether joins rest on Kubernetes' approver
{{- end }}
{{- end }}

{{/* Takes `root` and `binding`. */}}
{{- define "node-approver.gate.question" }}
{{- $set := ternary "--set config.client.unknownHosts=" "client.unknownHosts: " (empty .root.Values.existingConfigMap) }}

Nothing was changed. Today Kubernetes lets any bootstrap token join under any name, by the binding
{{ .binding }}. With this release only node-approver and people admit nodes.
Say what becomes of a new machine that has no Machine and no declared host
{{- with .root.Values.existingConfigMap }}, in the ConfigMap {{ . }}{{ end }}:

  {{ $set }}hold     It waits until you declare it, as with `node-approver hosts add`.
  {{ $set }}admit    It joins as it does today, under a name that nothing else has.

To leave joins to Kubernetes, use --set gate.enabled=false. See docs/gate.md.
{{- end }}
