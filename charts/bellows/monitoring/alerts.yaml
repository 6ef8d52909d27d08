groups:
  - name: bellows
    rules:
      - alert: BellowsHasNoLeader
        expr: absent(bellows_leader{job="bellows-controller"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No controller leads. Guests run on, but none is started, resized or migrated.
      - alert: BellowsWebhookDown
        expr: absent(up{job="bellows-webhook"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No webhook is up. No VM can be created, changed or restarted.
      - alert: BellowsReconcileFailing
        expr: max(reconcile_failing_objects{job="bellows-controller"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The controller keeps failing on {{ $value }} VMs. Its log names them.
      - alert: BellowsVMsRestarting
        expr: sum(increase(vm_restarts_count{job="bellows-controller"}[15m])) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: VMs keep restarting. `kubectl vm list -A` shows which.
      - alert: BellowsCertificateExpiring
        expr: min by (certificate) (bellows_certificate_expiry_timestamp_seconds{job="bellows-webhook"}) - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.certificate }} certificate expires within a week.
