# Generated from the chart by `cargo xtask manifests`.
apiVersion: v1
kind: Namespace
metadata:
  name: node-approver
  labels:
    # For the host's network.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "node-approver"
  namespace: "node-approver"
  labels:
    app.kubernetes.io/name: node-approver
    app.kubernetes.io/instance: "node-approver"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: node-approver-config
  namespace: "node-approver"
  labels:
    app.kubernetes.io/name: node-approver
    app.kubernetes.io/instance: "node-approver"
data:
  config.yaml: |
    version: 1
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: declaredhosts.node-approver.io
  labels:
    app.kubernetes.io/name: node-approver
    app.kubernetes.io/instance: "node-approver"
  annotations:
    # Deleting it would delete every host.
    helm.sh/resource-policy: keep
spec:
  group: node-approver.io
  scope: Namespaced
  names: {kind: DeclaredHost, listKind: DeclaredHostList, plural: declaredhosts, singular: declaredhost}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Join until, type: string, jsonPath: .spec.joinUntil}
        - {name: Joined, type: date, jsonPath: .status.joinedAt}
        - {name: Addresses, type: string, jsonPath: .spec.addresses}
        - {name: Requester, type: string, jsonPath: .spec.requester, priority: 1}
        - {name: Reopened until, type: string, jsonPath: .status.reopenedUntil, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A machine that may be the node of this name. It counts only in the approver's namespace.
          type: object
          x-kubernetes-validations:
            - rule: "!has(self.spec) || !has(self.spec.name) || self.spec.name == self.metadata.name"
              message: spec.name must be the object's own name
          properties:
            spec:
              type: object
              properties:
                name:
                  description: The name of its Node, which is the object's own. It may be left out.
                  type: string
                  maxLength: 253
                addresses:
                  description: The other DNS names and the IP addresses that its serving certificate may have.
                  type: array
                  items:
                    type: string
                    maxLength: 253
                    anyOf:
                      - format: ipv4
                        pattern: '^((0|[1-9][0-9]*)\.?){4}$'
                      - format: ipv6
                      - pattern: '^([\w-]{1,63}\.)*[\w-]*[A-Za-z_-][\w-]*\.?$'
                joinUntil:
                  description: One machine may join until this time. After a join, only a later time admits another.
                  type: string
                  format: date-time
                  pattern: '^[0-8]\d{3}-'
                keys:
                  description: Its SSH host keys, its TPM's key or its tokens' subject. Its client requests need a proof by one of them.
                  # Or the API server would drop a key with nothing after it, and the demand with it.
                  nullable: true
                  type: array
                  items:
                    type: string
                    pattern: '^((ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp(256|384|521)) AAAA[A-Za-z0-9+/=]+( .*)?|(?i:tpm-ek:sha256:[0-9a-f]{64})|oidc:[^#]+#.+)\s*$'
                requester:
                  description: The user name of a credential that it alone has, and must join with.
                  nullable: true
                  type: string
                  minLength: 1
                  maxLength: 1024
                  x-kubernetes-validations:
                    - rule: "!self.matches('(^|:)[a-z0-9]{6}[.][a-z0-9]{16}$')"
                      message: "this holds a token's secret; write system:bootstrap: and the part before the dot"
            status:
              type: object
              default: {state: Declared}
              properties:
                state:
                  description: Joined means that its window is shut.
                  type: string
                  enum: [Declared, Joined, Reopened]
                joinedAt:
                  description: When a machine last joined as it.
                  type: string
                  format: date-time
                keySHA256:
                  description: The public key that was let in then.
                  type: string
                  pattern: '^[0-9a-f]{64}$'
                nodeUID:
                  description: Of its last Node.
                  type: string
                usedUntil:
                  description: The latest joinUntil under which a machine has joined.
                  type: string
                  format: date-time
                reopenedUntil:
                  description: The end of the window that `node-approver hosts reopen` has opened.
                  type: string
                  format: date-time
                reopenedWith:
                  description: The joinUntil at that time. Changing or removing it shuts the reopened window.
                  type: string
                  format: date-time
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: node-approver
    app.kubernetes.io/name: node-approver
  name: node-approver-host-tokens
rules:
  # For the tokens of `hosts add --token`: what kubeadm grants its own, but for being approved.
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [create, get, list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: node-approver
    app.kubernetes.io/name: node-approver
  name: node-approver-inventories
rules:
  - apiGroups: [machine.openshift.io]
    resources: [machines]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: node-approver
    app.kubernetes.io/name: node-approver
  name: node-approver-viewer
rules:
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
  - apiGroups: [""]
    resources: [services]
    resourceNames: [kubernetes]
    verbs: [get, list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["csr-controller-ca","kubelet-serving-ca","extension-apiserver-authentication"]
    verbs: [get, list, watch]
  - apiGroups: [cluster.k8s.io]
    resources: [machines]
    verbs: [get, list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [get, list, watch]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get, list, watch]
  - apiGroups: [machine.openshift.io]
    resources: [machines]
    verbs: [get, list, watch]
  - apiGroups: [machine.sapcloud.io]
    resources: [machines]
    verbs: [get, list, watch]
  - apiGroups: [metal3.io]
    resources: [baremetalhosts]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: node-approver
    app.kubernetes.io/name: node-approver
  name: node-approver
rules:
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests/approval]
    verbs: [update]
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [kubernetes.io/kube-apiserver-client-kubelet, kubernetes.io/kubelet-serving, node-approver.io/drill]
    verbs: [approve]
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: node-approver
    app.kubernetes.io/name: node-approver
  name: node-approver-host-tokens
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "node-approver-host-tokens"
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:bootstrappers:node-approver:host
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: node-approver
    app.kubernetes.io/name: node-approver
  name: node-approver-inventories
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "node-approver-inventories"
subjects:
  - kind: ServiceAccount
    name: node-approver
    namespace: node-approver
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: node-approver
    app.kubernetes.io/name: node-approver
  name: node-approver
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "node-approver"
subjects:
  - kind: ServiceAccount
    name: node-approver
    namespace: node-approver
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: node-approver
    app.kubernetes.io/name: node-approver
  name: node-approver-host-tokens
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubeadm-config, kubelet-config, kube-proxy]
    verbs: [get]
  # For a control-plane machine. It is encrypted with --certificate-key, and kubeadm deletes it after two hours.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [kubeadm-certs]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: node-approver
    app.kubernetes.io/name: node-approver
  name: node-approver-viewer
  namespace: node-approver
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
  - apiGroups: [node-approver.io]
    resources: [declaredhosts]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [node-approver-agent]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: node-approver
    app.kubernetes.io/name: node-approver
  name: node-approver
  namespace: node-approver
rules:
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
  - apiGroups: [node-approver.io]
    resources: [declaredhosts]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: node-approver
    app.kubernetes.io/name: node-approver
  name: node-approver-events-and-service
  namespace: default
rules:
  # Events about cluster-scoped objects live in this namespace.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [services]
    resourceNames: [kubernetes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: node-approver
    app.kubernetes.io/name: node-approver
  name: node-approver-heartbeats
  namespace: kube-node-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: node-approver
    app.kubernetes.io/name: node-approver
  name: node-approver-host-tokens
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "node-approver-host-tokens"
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:bootstrappers:node-approver:host
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: node-approver
    app.kubernetes.io/name: node-approver
  name: node-approver
  namespace: node-approver
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "node-approver"
subjects:
  - kind: ServiceAccount
    name: node-approver
    namespace: node-approver
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: node-approver
    app.kubernetes.io/name: node-approver
  name: node-approver-events-and-service
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "node-approver-events-and-service"
subjects:
  - kind: ServiceAccount
    name: node-approver
    namespace: node-approver
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: node-approver
    app.kubernetes.io/name: node-approver
  name: node-approver-heartbeats
  namespace: kube-node-lease
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "node-approver-heartbeats"
subjects:
  - kind: ServiceAccount
    name: node-approver
    namespace: node-approver
---
apiVersion: v1
kind: Service
metadata:
  name: "node-approver"
  namespace: "node-approver"
  labels:
    app.kubernetes.io/name: node-approver
    app.kubernetes.io/instance: "node-approver"
spec:
  # Only for finding the pods to scrape, the unready ones above all.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: node-approver
    app.kubernetes.io/instance: "node-approver"
  ports:
    - {name: http, port: 9292, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "node-approver"
  namespace: "node-approver"
  labels:
    app.kubernetes.io/name: node-approver
    app.kubernetes.io/instance: "node-approver"
spec:
  replicas: 1
  strategy:
    # The new pod may need the host port of the only old one, which therefore cannot wait for it.
    # Recreate would wait for a pod on a dead node.
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 100%}
  selector:
    matchLabels:
      app.kubernetes.io/name: node-approver
      app.kubernetes.io/instance: "node-approver"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: node-approver
        app.kubernetes.io/instance: "node-approver"
    spec:
      serviceAccountName: "node-approver"
      hostNetwork: true
      # The node's resolver: cluster DNS may be waiting for the nodes that wait for this pod.
      dnsPolicy: Default
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - key: node-role.kubernetes.io/control-plane
        operator: Exists
      - key: node-role.kubernetes.io/master
        operator: Exists
      - key: node-role.kubernetes.io/etcd
        operator: Exists
      - key: CriticalAddonsOnly
        operator: Exists
      - key: node.kubernetes.io/not-ready
        operator: Exists
      - key: node.kubernetes.io/network-unavailable
        operator: Exists
      - key: node.cloudprovider.kubernetes.io/uninitialized
        operator: Exists
      - key: node.cluster.x-k8s.io/uninitialized
        operator: Exists
      - key: node.cilium.io/agent-not-ready
        operator: Exists
      - effect: NoExecute
        key: node.kubernetes.io/unreachable
        operator: Exists
        tolerationSeconds: 120
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - preference:
              matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
            weight: 100
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
            - matchExpressions:
              - key: node-role.kubernetes.io/master
                operator: Exists
            - matchExpressions:
              - key: alibabacloud.com/nodepool-id
                operator: Exists
            - matchExpressions:
              - key: cloud.google.com/gke-nodepool
                operator: Exists
            - matchExpressions:
              - key: doks.digitalocean.com/node-id
                operator: Exists
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: Exists
            - matchExpressions:
              - key: eks.amazonaws.com/nodegroup
                operator: Exists
            - matchExpressions:
              - key: hypershift.openshift.io/nodePool
                operator: Exists
            - matchExpressions:
              - key: ibm-cloud.kubernetes.io/worker-id
                operator: Exists
            - matchExpressions:
              - key: k8s.scaleway.com/pool
                operator: Exists
            - matchExpressions:
              - key: kubernetes.azure.com/cluster
                operator: Exists
            - matchExpressions:
              - key: lke.linode.com/pool-id
                operator: Exists
            - matchExpressions:
              - key: oke.oraclecloud.com/node.info.private_subnet
                operator: Exists
      securityContext:
        # No runAsUser: the image has a numeric one, and OpenShift assigns its own.
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: config
          configMap: {name: "node-approver-config"}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: node-approver
              app.kubernetes.io/instance: "node-approver"
      containers:
        - name: node-approver
          image: "localhost/node-approver:0.1.0"
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          # Shows a fatal error in the pod's status, which needs no serving certificate to read.
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - run
            - --config=/etc/node-approver/config.yaml
            - --namespace=node-approver
            - --listen=:9292
            - --log-format=text
            - --log-level=info
            - --audit-log=-
          ports:
            - {name: http, containerPort: 9292}
          volumeMounts:
            # The whole volume: a subPath mount would never see a change.
            - {name: config, mountPath: /etc/node-approver, readOnly: true}
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
