version: 1
machines:
  - {api: cluster.x-k8s.io/v1beta2, namespace: fleet, cluster: prod, kubeconfig: management}
hosts:
  - name: rack1-03
    addresses: [rack1-03.corp.example, 192.0.2.13]
    joinUntil: 2027-01-15T00:00:00Z
domains: [corp.example]
client:
  enabled: false
  requesters: [{group: joiners}, {user: 'system:bootstrap:abcdef'}]
  joinWindow: 90m
  clockSkew: 1m
  matchMachineName: true
  pausedBecause: maintenance
serving:
  sharedAddresses: [192.0.2.5]
  serviceRanges: [10.96.0.0/12]
  unmatched: refuse
  rules:
    - nodes: 'worker-\d+'
      dnsNames: ['{node}.**']
      dnsPattern: '.*\.example'
      maxDnsNames: 2
      mustResolve: true
      ipRanges: [192.0.2.0/24]
      ipsFrom: range
      apiEndpoint: true
      requireHost: true
maxLifetime: 30d
history: {enabled: false, maxAge: 1d}
recovery: {automatic: false, within: 5m}
deny: true
kubeletCA: {file: /etc/ca.crt}
dns: {servers: [127.0.0.1, '[::1]:5353'], timeout: 500ms, search: true}
remedies: kubelet-csr-approver
issuers:
  - {kind: gce, recovery: true}
  - {kind: oidc, url: 'https://issuer.example', keysFile: keys.json}
