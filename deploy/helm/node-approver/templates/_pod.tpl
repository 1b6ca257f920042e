{{/* What the Deployment's pods and the hooks' pods share. */}}

{{/* A pod's spec, less its containers. Takes `root` and `configMap`. */}}
{{- define "node-approver.pod" -}}
{{- $values := .root.Values -}}
serviceAccountName: {{ .root.Release.Name | quote }}
hostNetwork: {{ include "node-approver.hostNetwork" .root | default "false" }}
{{- if eq (include "node-approver.mode" .root) "cluster" }}
# The node's resolver: cluster DNS may be waiting for the nodes that wait for this pod.
dnsPolicy: Default
{{- end }}
{{- range $field := list "priorityClassName" "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- if get $values $field }}
{{ pick $values $field | toYaml }}
{{- end }}
{{- end }}
affinity:
  {{- include "node-approver.affinity" .root | nindent 2 }}
securityContext:
  # No runAsUser: the image has a numeric one, and OpenShift assigns its own.
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
volumes:
  - name: config
    configMap: {name: {{ quote .configMap }}}
  {{- range $index, $mount := $values.secretMounts }}
  - name: secret-{{ $index }}
    secret: {secretName: {{ quote $mount.secretName }}}
  {{- end }}
  {{- range $name, $source := include "node-approver.folders" .root | fromYaml }}
  - {{ merge (dict "name" $name) $source | toJson }}
  {{- end }}
{{- end }}

{{/* The volumes of the other modes, by name. Each is mounted at /etc/NAME. */}}
{{- define "node-approver.folders" }}
{{- $mode := include "node-approver.mode" . }}
{{- if eq $mode "hosted" }}
kubeconfigs: {secret: {secretName: {{ required "mode: hosted needs hosted.secretName" .Values.hosted.secretName | quote }}}}
{{- else if eq $mode "fleet" }}
{{- with .Values.fleet.secretName }}
kubeconfigs: {secret: {secretName: {{ quote . }}}}
{{- end }}
{{- with .Values.fleet.configMap }}
configurations: {configMap: {name: {{ quote . }}}}
{{- end }}
{{- end }}
{{- end }}

{{- define "node-approver.image" -}}
{{- with .Values.image -}}
{{- if .digest -}}
image: {{ printf "%s@%s" .repository .digest | quote }}
{{- else -}}
image: {{ printf "%s:%s" .repository (.tag | default $.Chart.AppVersion) | quote }}
{{- end }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- end }}

{{/* What every container has, but the installer's. */}}
{{- define "node-approver.container" -}}
{{ include "node-approver.image" . }}
{{- /* Kubernetes refuses a request above the limit, and values may set just the request. */}}
{{- $resources := .Values.resources | default dict | deepCopy }}
{{- $request := dig "memory" 0 ($resources.requests | default dict) }}
{{- $limit := dig "memory" $request ($resources.limits | default dict) }}
{{- if gt (include "node-approver.bytes" $request | float64) (include "node-approver.bytes" $limit | float64) }}
{{- $_ := set $resources.limits "memory" $request }}
{{- end }}
resources:
  {{- toYaml $resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  readOnlyRootFilesystem: true
# Shows a fatal error in the pod's status, which needs no serving certificate to read.
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* The approver's container, less its name and probes. Takes `root`, `port` and maybe one more `argument`. */}}
{{- define "node-approver.run" -}}
{{- $values := .root.Values -}}
{{ include "node-approver.container" .root }}
args:
  {{- $mode := include "node-approver.mode" .root }}
  - {{ ternary "fleet" "run" (eq $mode "fleet") }}
  - --config=/etc/node-approver/config.yaml
  - --namespace={{ ternary .root.Release.Namespace $values.workloadNamespace (eq $mode "cluster") }}
  {{- if eq $mode "hosted" }}
  - {{ print "--kubeconfig=/etc/kubeconfigs/" $values.hosted.key | quote }}
  - {{ print "--cluster-name=" ($values.hosted.clusterName | default .root.Release.Name) | quote }}
  {{- else if eq $mode "fleet" }}
  {{- if $values.fleet.secretName }}
  - --kubeconfig-dir=/etc/kubeconfigs
  {{- else }}
  - {{ print "--selector=" $values.fleet.selector | quote }}
  - {{ print "--secret-suffix=" $values.fleet.secretSuffix | quote }}
  {{- with $values.fleet.namespace }}
  - {{ print "--cluster-namespace=" . | quote }}
  {{- end }}
  {{- end }}
  {{- if $values.fleet.configMap }}
  - --config-dir=/etc/configurations
  {{- end }}
  {{- end }}
  - --listen=:{{ .port }}
  - --log-format={{ $values.logFormat }}
  - --log-level={{ $values.logLevel }}
  {{- /* A dry run holds no Lease, so each of its pods would write every line. */}}
  {{- $isDecided := regexMatch `"--(audit-log|dry-run)[="]` (toJson (append ($values.extraArgs | default list) .argument)) }}
  {{- if not (or $isDecided (eq (toString $values.auditLog) "false")) }}
  - --audit-log=-
  {{- end }}
  {{- if and .argument (not (has .argument $values.extraArgs)) }}
  - {{ .argument }}
  {{- end }}
  {{- range $values.extraArgs }}
  - {{ quote . }}
  {{- end }}
{{- include "node-approver.env" .root }}
ports:
  - {name: http, containerPort: {{ .port }}}
volumeMounts:
  # The whole volume: a subPath mount would never see a change.
  - {name: config, mountPath: /etc/node-approver, readOnly: true}
  {{- range $index, $mount := $values.secretMounts }}
  - {name: secret-{{ $index }}, mountPath: {{ quote $mount.mountPath }}, readOnly: true}
  {{- end }}
  {{- range $name, $_ := include "node-approver.folders" .root | fromYaml }}
  - {name: {{ $name }}, mountPath: /etc/{{ $name }}, readOnly: true}
  {{- end }}
{{- end }}

{{- define "node-approver.env" }}
{{- if or .Values.apiServer.host .Values.extraEnv }}
env:
  {{- if .Values.apiServer.host }}
  - {name: KUBERNETES_SERVICE_HOST, value: {{ quote .Values.apiServer.host }}}
  - {name: KUBERNETES_SERVICE_PORT, value: {{ quote .Values.apiServer.port }}}
  {{- end }}
  {{- with .Values.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes a quantity such as 64Mi. */}}
{{- define "node-approver.bytes" -}}
{{- $unit := regexFind "[A-Za-z]*$" (toString .) -}}
{{- $units := dict "" 1 "m" 0.001 "k" 1e3 "M" 1e6 "G" 1e9 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 -}}
{{- mulf (toString . | trimSuffix $unit) (get $units $unit | default 1e12) -}}
{{- end }}

{{/* How many of the release's pods work now. 0 without a cluster to ask. */}}
{{- define "node-approver.available" -}}
{{- lookup "apps/v1" "Deployment" .Release.Namespace .Release.Name | dig "status" "availableReplicas" 0 -}}
{{- end }}
