apiVersion: certificates.k8s.io/v1beta1
kind: CertificateSigningRequest
metadata: {name: csr-old, creationTimestamp: "2027-01-01T00:10:00Z"}
spec: {username: "system:node:worker-1", usages: [server auth]}
status:
  certificate: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUNDRENDQWE2Z0F3SUJBZ0lVUTYxRWJmV0NBeEwzb0ZUVDZraTYrdkk2aXJZd0NnWUlLb1pJemowRUF3SXcKTmpFVk1CTUdBMVVFQ2d3TWMzbHpkR1Z0T201dlpHVnpNUjB3R3dZRFZRUUREQlJ6ZVhOMFpXMDZibTlrWlRwMwpiM0pyWlhJdE1UQWVGdzB5TmpFeU1qVXdPREV5TURSYUZ3MHlOekF4TWpRd09ERXlNRFJhTURZeEZUQVRCZ05WCkJBb01ESE41YzNSbGJUcHViMlJsY3pFZE1Cc0dBMVVFQXd3VWMzbHpkR1Z0T201dlpHVTZkMjl5YTJWeUxURXcKV1RBVEJnY3Foa2pPUFFJQkJnZ3Foa2pPUFFNQkJ3TkNBQVFTWGlDMTFqZ1dmdDRpT3E5RUFmbXhUYVYxU3ZMegpDZzkvOFJKbDlJdHh1UU5MMk8rM25mdllJMFcxTTBGcUZPMnJYcDRnbzEyRUovQVBqK214TThKNm80R1pNSUdXCk1CMEdBMVVkRGdRV0JCVGJrWTBCZXZVTnlSN0x3VDdCdDFZR2ZYbkVZREFmQmdOVkhTTUVHREFXZ0JUYmtZMEIKZXZVTnlSN0x3VDdCdDFZR2ZYbkVZREFQQmdOVkhSTUJBZjhFQlRBREFRSC9NRU1HQTFVZEVRUThNRHFDQ0hkdgpjbXRsY2kweGdoWlhiM0pyWlhJdE1TNURiM0p3TGtWNFlXMXdiR1V1aHdUQUFBSU5oeEFnQVEyNEFBQUFBQUFBCkFBQUFBQUFUTUFvR0NDcUdTTTQ5QkFNQ0EwZ0FNRVVDSVFEZzJVOGszQjEwVEhUbjZKa2tVVXl5S1pIa3dwSVUKTzM2alF1UE5ycUxVQVFJZ1hLcWJiVHcxOGhiVVp4R2lMeHVSbHB6WFM5cTNoVUtaN2t0WEFMRkRGbTQ9Ci0tLS0tRU5EIENFUlRJRklDQVRFLS0tLS0K
  conditions:
  - {type: Approved, reason: NodeCSRApprove, message: "node-approver: rule 1: worker-1"}
---
apiVersion: v1
kind: Node
metadata: {name: worker-1, uid: u}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: node-record-worker-1, namespace: node-approver, labels: {node-approver/record: "true"}}
data:
  record.json: '{"version":1,"node":"worker-1","nodeUID":"u"}'
