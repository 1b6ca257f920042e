apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "node-approver.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if .Values.strategy }}
    {{- toYaml .Values.strategy | nindent 4 }}
    {{- else if .Values.hostNetwork }}
    # A new pod may need the host port of an old one, so old pods never wait for new ones.
    # Recreate would wait for a pod on a dead node.
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 100%}
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "node-approver.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "node-approver.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      hostNetwork: {{ .Values.hostNetwork }}
      # The node's resolver: cluster DNS may be waiting for the nodes that wait for this pod.
      dnsPolicy: Default
      {{- range $field := list "priorityClassName" "imagePullSecrets" "nodeSelector" "affinity" "tolerations" }}
      {{- if get $.Values $field }}
      {{- pick $.Values $field | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "node-approver.labels" . | nindent 14 }}
      securityContext:
        # No runAsUser: the image has a numeric one, and OpenShift assigns its own.
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: node-approver
          {{- with .Values.image }}
          {{- if .digest }}
          image: {{ printf "%s@%s" .repository .digest | quote }}
          {{- else }}
          image: {{ printf "%s:%s" .repository (.tag | default $.Chart.AppVersion) | quote }}
          {{- end }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            - run
            - --config=/etc/node-approver/config.yaml
            - --namespace={{ .Release.Namespace }}
            - --listen=:{{ .Values.port }}
            - --log-format={{ .Values.logFormat }}
            - --log-level={{ .Values.logLevel }}
            {{- if .Values.dryRun }}
            - --dry-run
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if or .Values.apiServer.host .Values.extraEnv }}
          env:
            {{- if .Values.apiServer.host }}
            - {name: KUBERNETES_SERVICE_HOST, value: {{ quote .Values.apiServer.host }}}
            - {name: KUBERNETES_SERVICE_PORT, value: {{ quote .Values.apiServer.port }}}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.port }}}
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          # Shows a fatal error in the pod's status, which needs no serving certificate to read.
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # The whole volume: a subPath mount would never see a change.
            - {name: config, mountPath: /etc/node-approver, readOnly: true}
            {{- range $index, $mount := .Values.secretMounts }}
            - {name: secret-{{ $index }}, mountPath: {{ quote $mount.mountPath }}, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ .Release.Name }}-config}
        {{- range $index, $mount := .Values.secretMounts }}
        - name: secret-{{ $index }}
          secret: {secretName: {{ quote $mount.secretName }}}
        {{- end }}
