# Every replica exports the same gauges, so each rule folds the replicas into one alert.
groups:
  - name: node-approver
    rules:
      - alert: NodeApproverDown
        expr: absent(node_approver_config_valid)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No node-approver answers, so nodes can neither join nor renew serving certificates.
          runbook: docs/alerts.md#nodeapproverdown
      - alert: NodeApproverNoLeader
        expr: max without (instance, pod) (node_approver_lease_held) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: node-approver runs, but nobody holds the Lease, so nothing is approved.
          runbook: docs/alerts.md#nodeapprovernoleader
      - alert: NodeApproverNotReady
        # In a fleet, a replica that stands by is ready as long as another leads.
        expr: >-
          max without (instance, pod) (node_approver_ready) == 0
          or max without (instance, pod) (node_approver_ready and node_approver_leader == 1) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: node-approver is not ready for the cluster {{ $labels.cluster }}.
          runbook: docs/alerts.md#nodeapprovernotready
      - alert: NodeApproverOverBudget
        expr: sum without (instance, pod) (increase(node_approver_over_budget_total{limit!="connections"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The cluster {{ $labels.cluster }} keeps exceeding its {{ $labels.limit }} budget.
          runbook: docs/alerts.md#nodeapproveroverbudget
      - alert: NodeApproverRequestHeld
        expr: max without (instance, pod) (node_approver_oldest_held_request_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A kubelet's certificate request has been held for {{ $value | humanizeDuration }}.
          runbook: docs/alerts.md#nodeapproverrequestheld
      - alert: NodeApproverRequestRefused
        expr: max without (instance, pod) (node_approver_pending_requests{verdict="refuse"}) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Someone asks for a kubelet certificate that can never be approved.
          runbook: docs/alerts.md#nodeapproverrequestrefused
      - alert: NodeApproverApprovedNotIssued
        expr: max without (instance, pod) (node_approver_oldest_unissued_request_seconds) > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The signer has left an approved request unissued for {{ $value | humanizeDuration }}.
          runbook: docs/alerts.md#nodeapproverapprovednotissued
      - alert: NodeApproverCertificateExpiring
        expr: min without (instance, pod) (node_approver_certificate_expiry_timestamp_seconds) - time() < 24 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A kubelet's {{ $labels.kind }} certificate expires within a day, or has expired.
          runbook: docs/alerts.md#nodeapprovercertificateexpiring
      - alert: NodeApproverRenewalWouldWait
        expr: max without (instance, pod) (node_approver_renewals_that_would_wait) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The next serving request of {{ $value }} of the nodes would not be approved.
          runbook: docs/alerts.md#nodeapproverrenewalwouldwait
      - alert: NodeApproverSignerExpiring
        expr: min without (instance, pod) (node_approver_signer_expiry_timestamp_seconds) - time() > 0 < 7 * 24 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The CA that signs kubelet certificates expires within a week.
          runbook: docs/alerts.md#nodeapproversignerexpiring
      - alert: NodeApproverSignerExpired
        expr: min without (instance, pod) (node_approver_signer_expiry_timestamp_seconds) - time() <= 0
        labels: {severity: critical}
        annotations:
          summary: The CA that signs kubelet certificates has expired.
          runbook: docs/alerts.md#nodeapproversignerexpired
      - alert: NodeApproverApiServerExpiring
        expr: max without (instance, pod) (node_approver_api_server_expiry_timestamp_seconds) - time() < 7 * 24 * 3600
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The API server's certificate expires within a week.
          runbook: docs/alerts.md#nodeapproverapiserverexpiring
      - alert: NodeApproverDrillFailing
        expr: max without (instance, pod) (node_approver_failing_drills) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: After a long shutdown, {{ $value }} of the nodes would not come back alone.
          runbook: docs/alerts.md#nodeapproverdrillfailing
      - alert: NodeApproverSourceUnhealthy
        expr: min without (instance, pod) (node_approver_source_healthy) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: node-approver cannot read {{ $labels.source }}.
          runbook: docs/alerts.md#nodeapproversourceunhealthy
      - alert: NodeApproverConfigInvalid
        expr: min without (instance, pod) (node_approver_config_valid) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: node-approver's configuration file is invalid, and a restart would fail.
          runbook: docs/alerts.md#nodeapproverconfiginvalid
      - alert: NodeApproverWritesFailing
        expr: sum without (instance, pod) (rate(node_approver_write_errors_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: node-approver's {{ $labels.operation }} writes keep failing.
          runbook: docs/alerts.md#nodeapproverwritesfailing
      - alert: NodeApproverBypassed
        expr: sum without (instance, pod) (increase(node_approver_bypassed_requests_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Someone else approved a node's {{ $labels.kind }} certificate that node-approver would not have.
          runbook: docs/alerts.md#nodeapproverbypassed
      - alert: NodeApproverJoinsUnchecked
        expr: max without (instance, pod) (node_approver_joins_unchecked) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: There is no gate, and Kubernetes lets any bootstrap token join under any name.
          runbook: docs/alerts.md#nodeapproverjoinsunchecked
      - alert: NodeApproverSecondHolder
        expr: max without (instance, pod) (node_approver_second_holders) > 0
        labels: {severity: critical}
        annotations:
          summary: Two machines hold the identity of {{ $value }} of the nodes.
          runbook: docs/alerts.md#nodeapproversecondholder
      - alert: NodeApproverAuditLineLost
        expr: sum without (instance, pod) (increase(node_approver_audit_lost_lines_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: node-approver's audit log is losing lines.
          runbook: docs/alerts.md#nodeapproverauditlinelost
      - alert: NodeApproverAuditLogStalled
        expr: max without (instance, pod) (node_approver_audit_waiting_bytes) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: node-approver's audit log takes no lines.
          runbook: docs/alerts.md#nodeapproverauditlogstalled
