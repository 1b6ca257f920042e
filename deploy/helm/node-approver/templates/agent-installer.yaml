{{- if include "node-approver.installsAgent" . }}
{{- if ne (include "node-approver.mode" .) "cluster" }}
  {{- fail "agent.install would put the agent on this cluster's nodes, but this release approves for other clusters" }}
{{- end }}
{{- if include "node-approver.seesCluster" . }}
  {{- $level := lookup "v1" "Namespace" "" .Release.Namespace | dig "metadata" "labels" "pod-security.kubernetes.io/enforce" "privileged" }}
  {{- /* OpenShift sets that label itself, by the constraints that the accounts may use. */}}
  {{- if and (ne $level "privileged") (not (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
    {{- fail (printf "Pod Security would refuse the pods of agent.install. Allow them: kubectl label --overwrite namespace %s pod-security.kubernetes.io/enforce=privileged" .Release.Namespace) }}
  {{- end }}
{{- end }}
{{- $name := "node-approver-installer" }}
{{- $labels := dict "app.kubernetes.io/name" $name "app.kubernetes.io/instance" .Release.Name -}}
# It routes nothing. Each agent removes itself once this is gone, which its kubelet may see without any grant.
apiVersion: v1
kind: Service
metadata:
  name: node-approver-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  clusterIP: None
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- toYaml $labels | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  # Nodes that are off count as unavailable, and must not hold up the rest. An agent outlasts its pod.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 100%}
  selector:
    matchLabels:
      {{- toYaml $labels | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (dict) $labels (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: false
      # systemctl talks only to a systemd whose process it can see.
      hostPID: true
      # It sends nothing. This way it needs neither the network plugin nor an address.
      hostNetwork: {{ include "node-approver.hostNetwork" . | default "false" }}
      dnsPolicy: Default
      {{- range $field := list "priorityClassName" "imagePullSecrets" }}
      {{- if get $.Values $field }}
      {{- pick $.Values $field | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: installer
          {{- include "node-approver.image" . | nindent 10 }}
          command: [/usr/bin/node-approver-agent, install, --from-pod, --]
          args:
            - --installed-from={{ .Release.Namespace }}
            {{- range .Values.agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            # Where the host has its systemctl, which would otherwise do nothing in a chroot.
            - {name: PATH, value: "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
            - {name: SYSTEMD_IGNORE_CHROOT, value: "1"}
          resources:
            requests: {cpu: 1m, memory: 16Mi}
            limits: {memory: 128Mi}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [SYS_CHROOT]}
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            # SELinux lets an ordinary container write none of the host's files.
            seLinuxOptions: {type: spc_t}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # With this propagation it keeps no other pod's volume mounted.
            - {name: host, mountPath: /host, mountPropagation: HostToContainer}
            - {name: credential, mountPath: /credential, readOnly: true}
      volumes:
        - name: host
          hostPath: {path: /, type: Directory}
        # With the keys named, the pod waits until the cluster has filled them in.
        - name: credential
          secret:
            secretName: node-approver-agent
            defaultMode: 256
            items: [{key: token, path: token}, {key: ca.crt, path: ca.crt}]
{{- $openshift := toString .Values.openshift }}
{{- if or (eq $openshift "true") (and (eq $openshift "auto") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
{{- $account := dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace }}
{{- include "node-approver.grant" (dict "root" . "suffix" "installer" "namespace" .Release.Namespace "subjects" (list $account) "rules" (include "node-approver.rules.installer" .)) }}
{{- end }}
{{- end }}
