# For `promtool test rules`. The clock starts at 0. Each alert is checked silent and firing.
rule_files: [../helm/node-approver/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: down once the last replica has gone
    interval: 1m
    input_series:
      - {series: 'node_approver_config_valid{instance="a"}', values: 1x10 stale}
      - {series: 'node_approver_config_valid{instance="b"}', values: 0x10 1x19 stale}
    alert_rule_test:
      - {alertname: NodeApproverDown, eval_time: 35m}
      - alertname: NodeApproverDown
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No node-approver answers, so nodes can neither join nor renew serving certificates.
              runbook: docs/alerts.md#nodeapproverdown

  - name: a standby and a handover are fine, no leader is not
    interval: 1m
    input_series:
      - {series: 'node_approver_lease_held{instance="a",pod="a"}', values: 1x10 0x40}
      - {series: 'node_approver_lease_held{instance="b",pod="b"}', values: 0x12 1x10 0x27}
    alert_rule_test:
      - {alertname: NodeApproverNoLeader, eval_time: 12m}
      - {alertname: NodeApproverNoLeader, eval_time: 20m}
      - alertname: NodeApproverNoLeader
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: node-approver runs, but nobody holds the Lease, so nothing is approved.
              runbook: docs/alerts.md#nodeapprovernoleader

  - name: one alert for a request that both replicas hold
    interval: 1m
    input_series:
      - {series: 'node_approver_oldest_held_request_seconds{instance="a"}', values: 0+60x30 0x10}
      - {series: 'node_approver_oldest_held_request_seconds{instance="b"}', values: 0+60x30 0x10}
    alert_rule_test:
      - {alertname: NodeApproverRequestHeld, eval_time: 19m}
      - alertname: NodeApproverRequestHeld
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A kubelet's certificate request has been held for 25m 0s.
              runbook: docs/alerts.md#nodeapproverrequestheld
      - {alertname: NodeApproverRequestHeld, eval_time: 32m}

  - name: refused requests count, held ones do not
    interval: 1m
    input_series:
      - {series: 'node_approver_pending_requests{instance="a",verdict="hold"}', values: 5x40}
      - {series: 'node_approver_pending_requests{instance="a",verdict="refuse"}', values: 0x20 1x19}
    alert_rule_test:
      - {alertname: NodeApproverRequestRefused, eval_time: 30m}
      - alertname: NodeApproverRequestRefused
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: info, verdict: refuse}
            exp_annotations:
              summary: Someone asks for a kubelet certificate that can never be approved.
              runbook: docs/alerts.md#nodeapproverrequestrefused

  - name: the signer stops
    interval: 1m
    input_series:
      - {series: 'node_approver_oldest_unissued_request_seconds{instance="a"}', values: 0+60x20}
    alert_rule_test:
      - {alertname: NodeApproverApprovedNotIssued, eval_time: 9m}
      - alertname: NodeApproverApprovedNotIssued
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The signer has left an approved request unissued for 12m 0s.
              runbook: docs/alerts.md#nodeapproverapprovednotissued

  - name: a serving certificate with 25 hours left is not renewed
    interval: 1m
    input_series:
      - {series: 'node_approver_certificate_expiry_timestamp_seconds{instance="a",kind="serving"}', values: 90000x90}
      - {series: 'node_approver_certificate_expiry_timestamp_seconds{instance="a",kind="client"}', values: 900000x90}
    alert_rule_test:
      - {alertname: NodeApproverCertificateExpiring, eval_time: 59m}
      - alertname: NodeApproverCertificateExpiring
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, kind: serving}
            exp_annotations:
              summary: A kubelet's serving certificate expires within a day, or has expired.
              runbook: docs/alerts.md#nodeapprovercertificateexpiring

  - name: a signer with a week and an hour left
    interval: 1m
    input_series:
      - {series: 'node_approver_signer_expiry_timestamp_seconds{instance="a"}', values: 608400x90}
    alert_rule_test:
      - {alertname: NodeApproverSignerExpiring, eval_time: 59m}
      - alertname: NodeApproverSignerExpiring
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The CA that signs kubelet certificates expires within a week.
              runbook: docs/alerts.md#nodeapproversignerexpiring

  - name: expired takes over from expiring
    interval: 1m
    input_series:
      - {series: 'node_approver_signer_expiry_timestamp_seconds{instance="a"}', values: 1800x40}
    alert_rule_test:
      - {alertname: NodeApproverSignerExpired, eval_time: 29m}
      - {alertname: NodeApproverSignerExpiring, eval_time: 31m}
      - alertname: NodeApproverSignerExpired
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The CA that signs kubelet certificates has expired.
              runbook: docs/alerts.md#nodeapproversignerexpired

  - name: the API server's certificate runs out, and an agent is stopped for longer than a reboot
    interval: 1m
    input_series:
      - {series: 'node_approver_api_server_expiry_timestamp_seconds{instance="a"}', values: 608400x90}
      - {series: 'node_approver_failing_drills{instance="a"}', values: 1x90}
    alert_rule_test:
      - {alertname: NodeApproverApiServerExpiring, eval_time: 59m}
      - {alertname: NodeApproverDrillFailing, eval_time: 59m}
      - alertname: NodeApproverApiServerExpiring
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The API server's certificate expires within a week.
              runbook: docs/alerts.md#nodeapproverapiserverexpiring
      - alertname: NodeApproverDrillFailing
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: After a long shutdown, 1 of the nodes would not come back alone.
              runbook: docs/alerts.md#nodeapproverdrillfailing

  - name: one replica loses one source
    interval: 1m
    input_series:
      - {series: 'node_approver_source_healthy{instance="a",source="nodes"}', values: 1x30}
      - {series: 'node_approver_source_healthy{instance="b",source="nodes"}', values: 1x5 0x24}
      - {series: 'node_approver_source_healthy{instance="b",source="requests"}', values: 1x30}
    alert_rule_test:
      - {alertname: NodeApproverSourceUnhealthy, eval_time: 15m}
      - alertname: NodeApproverSourceUnhealthy
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, source: nodes}
            exp_annotations:
              summary: node-approver cannot read nodes.
              runbook: docs/alerts.md#nodeapproversourceunhealthy

  - name: a renewal would wait for good, and not only while a Machine catches up
    interval: 1m
    input_series:
      - {series: 'node_approver_renewals_that_would_wait{instance="a"}', values: 1x30 0x9 2x80}
    alert_rule_test:
      - {alertname: NodeApproverRenewalWouldWait, eval_time: 70m}
      - alertname: NodeApproverRenewalWouldWait
        eval_time: 110m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The next serving request of 2 of the nodes would not be approved.
              runbook: docs/alerts.md#nodeapproverrenewalwouldwait

  - name: a bad edit stays
    interval: 1m
    input_series:
      - {series: 'node_approver_config_valid{instance="a"}', values: 1x10 0x10}
    alert_rule_test:
      - {alertname: NodeApproverConfigInvalid, eval_time: 13m}
      - alertname: NodeApproverConfigInvalid
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: node-approver's configuration file is invalid, and a restart would fail.
              runbook: docs/alerts.md#nodeapproverconfiginvalid

  - name: steady write errors count, one burst does not
    interval: 1m
    input_series:
      - {series: 'node_approver_write_errors_total{instance="a",operation="approve"}', values: 0x5 50x24 51+1x30}
    alert_rule_test:
      - {alertname: NodeApproverWritesFailing, eval_time: 14m}
      - {alertname: NodeApproverWritesFailing, eval_time: 25m}
      - alertname: NodeApproverWritesFailing
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, operation: approve}
            exp_annotations:
              summary: node-approver's approve writes keep failing.
              runbook: docs/alerts.md#nodeapproverwritesfailing

  - name: a fleet's alerts name the one cluster
    interval: 1m
    input_series:
      - {series: 'node_approver_ready{instance="a",cluster="team/a"}', values: 0x20}
      - {series: 'node_approver_ready{instance="a",cluster="team/b"}', values: 1x20}
    alert_rule_test:
      - alertname: NodeApproverNotReady
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: team/a}
            exp_annotations:
              summary: node-approver is not ready for the cluster team/a.
              runbook: docs/alerts.md#nodeapprovernotready

  - name: a replica that stands by hides no trouble of the leader's, and a short overrun is none
    interval: 1m
    input_series:
      - {series: 'node_approver_ready{instance="a",cluster="x"}', values: 0x20}
      - {series: 'node_approver_leader{instance="a",cluster="x"}', values: 1x20}
      - {series: 'node_approver_ready{instance="b",cluster="x"}', values: 1x20}
      - {series: 'node_approver_leader{instance="b",cluster="x"}', values: 0x20}
      - {series: 'node_approver_over_budget_total{instance="a",cluster="x",limit="memory"}', values: 0+2x20}
      - {series: 'node_approver_over_budget_total{instance="a",cluster="x",limit="processor"}', values: 0x8 900x12}
    alert_rule_test:
      - alertname: NodeApproverNotReady
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: x}
            exp_annotations:
              summary: node-approver is not ready for the cluster x.
              runbook: docs/alerts.md#nodeapprovernotready
      - alertname: NodeApproverOverBudget
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: x, limit: memory}
            exp_annotations:
              summary: The cluster x keeps exceeding its memory budget.
              runbook: docs/alerts.md#nodeapproveroverbudget

  - name: one bypass or lost line is enough, a moment's wait is not
    interval: 1m
    input_series:
      - {series: 'node_approver_bypassed_requests_total{instance="a",kind="client"}', values: 0x10 1x80}
      - {series: 'node_approver_audit_lost_lines_total{instance="a"}', values: 0x10 1x80}
      - {series: 'node_approver_audit_waiting_bytes{instance="a"}', values: 0 500 0x8 500x20}
    alert_rule_test:
      - {alertname: NodeApproverBypassed, eval_time: 9m}
      - {alertname: NodeApproverAuditLineLost, eval_time: 9m}
      - {alertname: NodeApproverAuditLogStalled, eval_time: 9m}
      - {alertname: NodeApproverBypassed, eval_time: 80m}
      - alertname: NodeApproverBypassed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, kind: client}
            exp_annotations:
              summary: Someone else approved a node's client certificate that node-approver would not have.
              runbook: docs/alerts.md#nodeapproverbypassed
      - alertname: NodeApproverAuditLineLost
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: node-approver's audit log is losing lines.
              runbook: docs/alerts.md#nodeapproverauditlinelost
      - alertname: NodeApproverAuditLogStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: node-approver's audit log takes no lines.
              runbook: docs/alerts.md#nodeapproverauditlogstalled

  - name: a second holder counts at once, an open door after an install's few minutes
    interval: 1m
    input_series:
      - {series: 'node_approver_joins_unchecked{instance="a"}', values: 1 1 0x8 1x20}
      - {series: 'node_approver_second_holders{instance="a"}', values: 0x9 1x20}
      - {series: 'node_approver_second_holders{instance="b"}', values: 0x9 1x20}
    alert_rule_test:
      - {alertname: NodeApproverJoinsUnchecked, eval_time: 1m}
      - {alertname: NodeApproverSecondHolder, eval_time: 9m}
      - alertname: NodeApproverJoinsUnchecked
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: There is no gate, and Kubernetes lets any bootstrap token join under any name.
              runbook: docs/alerts.md#nodeapproverjoinsunchecked
      - alertname: NodeApproverSecondHolder
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Two machines hold the identity of 1 of the nodes.
              runbook: docs/alerts.md#nodeapproversecondholder
