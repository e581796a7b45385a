apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: keyturn-cred-controller
  namespace: openshift-cloud-credential-operator
  labels:
    app.kubernetes.io/name: cred-controller
    app.kubernetes.io/part-of: keyturn
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: cred-controller
      app.kubernetes.io/part-of: keyturn
  endpoints:
    - {port: metrics, interval: 30s}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: keyturn-cred-controller
  namespace: openshift-cloud-credential-operator
  labels:
    app.kubernetes.io/name: cred-controller
    app.kubernetes.io/part-of: keyturn
spec:
  groups:
    - name: keyturn-cred-controller
      rules:
        - alert: KeyturnNoLeader
          expr: >-
            absent(keyturn_leader{lease="cloud-credential-operator-leader"} == 1)
            unless on () keyturn_standing_by{reason="go_operator_running"} == 1
          for: 5m
          labels:
            severity: warning
            namespace: openshift-cloud-credential-operator
            lease: cloud-credential-operator-leader
          annotations:
            summary: cred-controller has no leader.
            description: >-
              No replica that Prometheus can scrape holds its Lease. Published credentials
              keep working, but nothing is provisioned or rotated.
            runbook: docs/reference/monitoring.md#keyturnnoleader
        # Nothing says which shards there should be, so one that is removed alerts for an hour.
        - alert: KeyturnShardHasNoLeader
          expr: >-
            max by (namespace, lease) (max_over_time(keyturn_leader{lease=~"cloud-credential-operator-leader-.+"}[1h]))
            unless on (namespace, lease) keyturn_leader == 1
            unless on (namespace) keyturn_standing_by{reason="go_operator_running"} == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A shard of cred-controller has no leader.
            description: >-
              No replica holds Lease {{ $labels.lease }}, so the requests of that shard are not served.
            runbook: docs/reference/monitoring.md#keyturnshardhasnoleader
        - alert: KeyturnRootRefused
          expr: min by (namespace) (keyturn_root_valid) == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The root credential is malformed, refused or held back.
            description: >-
              Consumers keep their last good credential, and nothing is minted or rotated. Put a working
              credential into the root Secret in kube-system.
            runbook: docs/reference/monitoring.md#keyturnrootrefused
        - alert: KeyturnIssuerStale
          expr: max by (namespace) (keyturn_issuer_stale) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: AWS may refuse the cluster's ServiceAccount tokens.
            description: >-
              The issuer's documents or its IAM provider cannot be kept current, so workloads may be unable to
              assume their roles. Run kubectl keyturn status for the cause.
            runbook: docs/reference/monitoring.md#keyturnissuerstale
        - alert: KeyturnKeyOverdue
          expr: max by (namespace) (keyturn_overdue_keys) > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: A key is older than its max-age.
            description: >-
              Published keys that should have been rotated: {{ $value }}. Run cred-controller inspect to see
              which, and why.
            runbook: docs/reference/monitoring.md#keyturnkeyoverdue
        - alert: KeyturnRotationStuck
          expr: max by (namespace, reason) (keyturn_stuck_rotations) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: A key rotation does not finish.
            description: >-
              Rotations stuck with reason {{ $labels.reason }}: {{ $value }}. The old key stays valid
              meanwhile. Run cred-controller inspect for the requests and the pods that they wait for.
            runbook: docs/reference/monitoring.md#keyturnrotationstuck
        - alert: KeyturnPodHoldsOldKey
          expr: max by (namespace, request, holder, remedy) (keyturn_stuck_pods) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: A pod keeps an old key alive.
            description: >-
              Pod {{ $labels.holder }} may still use the old key of CredentialsRequest {{ $labels.request }}, so
              that key stays valid. Remedy: {{ $labels.remedy }}.
            runbook: docs/reference/monitoring.md#keyturnpodholdsoldkey
        - alert: KeyturnCABundleRejected
          expr: max by (namespace, source) (keyturn_trust_bundle_rejected) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A bundle of trusted CAs is rejected.
            description: >-
              The bundle from {{ $labels.source }} is unusable. The last good one is in use, but only until
              the pod restarts.
            runbook: docs/reference/monitoring.md#keyturncabundlerejected
