apiVersion: v2
name: node-approver
description: Approves kubelets' client and serving certificate requests
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [kubelet, certificates, csr]
