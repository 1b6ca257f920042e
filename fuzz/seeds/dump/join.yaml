apiVersion: v1
items:
- apiVersion: certificates.k8s.io/v1
  kind: CertificateSigningRequest
  metadata:
    creationTimestamp: "2027-01-01T00:10:00Z"
    name: csr-client
    resourceVersion: "7"
  spec:
    groups:
    - system:bootstrappers
    request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlIeE1JR1lBZ0VBTURZeEZUQVRCZ05WQkFvTURITjVjM1JsYlRwdWIyUmxjekVkTUJzR0ExVUVBd3dVYzNsegpkR1Z0T201dlpHVTZkMjl5YTJWeUxURXdXVEFUQmdjcWhrak9QUUlCQmdncWhrak9QUU1CQndOQ0FBUlFuWVRECnBTVmt0bUdIalJUaXFzaHl5R0ZQR254dEFCZTZvUnA2bkRNb2VTSHFVTzkyQkNSbjg4OUpBUDJ4YTRSenZyNloKQ2UyY25hRUxNWU1vZ1BPeW9BQXdDZ1lJS29aSXpqMEVBd0lEU0FBd1JRSWdWYSs1RHoxTkg5Z2ZNN2lZa2FFQQp3UG1oU1gxdnpCVFVFR3JKTEdrSHUyTUNJUUNwVnVCLzVuZE9hTjVQaUEwS0F1M2NwS0xQc1pkRVVybEdBTWJFCmRkU3I3dz09Ci0tLS0tRU5EIENFUlRJRklDQVRFIFJFUVVFU1QtLS0tLQo=
    signerName: kubernetes.io/kube-apiserver-client-kubelet
    usages: [digital signature, client auth]
    username: system:bootstrap:abcdef
- apiVersion: machine.openshift.io/v1beta1
  kind: Machine
  metadata:
    annotations:
      node-approver/join-until: "2027-01-01T00:05:00Z"
      note: |
        items:
        ---
    creationTimestamp: "2026-01-01T00:00:00Z"
    name: machine-1
    namespace: fleet
  status:
    addresses:
    - {address: worker-1, type: InternalDNS}
kind: List
---
apiVersion: v1
kind: NodeList
items: []
