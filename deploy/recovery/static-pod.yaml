# A kubelet whose client certificate has expired still starts its static pods.
# docs/deploy.md says what to put in /etc/node-approver.
apiVersion: v1
kind: Pod
metadata:
  name: node-approver
  namespace: kube-system
  labels:
    app.kubernetes.io/name: node-approver
spec:
  hostNetwork: true
  dnsPolicy: Default
  # The kubelet cannot look the class up, so it needs the number too.
  priorityClassName: system-node-critical
  priority: 2000001000
  tolerations:
    - operator: Exists
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: node-approver
      image: localhost/node-approver:0.1.0
      imagePullPolicy: IfNotPresent
      args:
        - run
        - --kubeconfig=/etc/node-approver/kubeconfig
        - --fallback=node-approver-config
        - --namespace=node-approver
        # Not 9292, which a pod of the Deployment may hold on this node.
        - --listen=127.0.0.1:9293
      livenessProbe:
        httpGet: {host: 127.0.0.1, port: 9293, path: /livez}
        timeoutSeconds: 5
      readinessProbe:
        httpGet: {host: 127.0.0.1, port: 9293, path: /readyz}
        timeoutSeconds: 5
      resources:
        requests: {cpu: 10m, memory: 64Mi}
        limits: {memory: 256Mi}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        readOnlyRootFilesystem: true
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        - {name: config, mountPath: /etc/node-approver, readOnly: true}
  volumes:
    - name: config
      hostPath: {path: /etc/node-approver, type: Directory}
