# Example alerts for Prometheus. Name this file under `rule_files`. See "Prometheus" in docs/serving.md.
groups:
  - name: firebrick
    rules:
      - alert: FirebrickDown
        expr: up{job="firebrick"} == 0
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: FirebrickBackupIsOld
        expr: max by (resource) (firebrick_backup_age_seconds) > 26 * 3600  # for a daily schedule
        annotations:
          summary: "The last good backup of {{ $labels.resource }} is {{ $value | humanizeDuration }} old"

      - alert: FirebrickBackupIsFailing
        expr: max by (resource) (firebrick_backup_failures) >= 3
        annotations:
          summary: "Backups of {{ $labels.resource }} fail. The server's log says why."

      - alert: FirebrickHasNoBackupSchedule
        expr: absent(firebrick_backup_age_seconds)
        for: 15m
        annotations:
          summary: No server reports a backup schedule

      - alert: FirebrickDiskIsFilling
        expr: firebrick_disk_free_bytes < 5 * 2^30 or predict_linear(firebrick_disk_free_bytes[6h], 2 * 86400) < 0
        for: 30m
        annotations:
          summary: "The disk for the {{ $labels.folder }} of {{ $labels.instance }} will soon be full"

      - alert: FirebrickDiskIsShort
        expr: firebrick_disk_short > 0
        annotations:
          summary: "End users cannot write to {{ $labels.instance }}, for want of disk space"

      - alert: FirebrickCertificateExpires
        expr: firebrick_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        annotations:
          summary: "The certificate of {{ $labels.instance }} has less than a week left"

      - alert: FirebrickReloadFailed
        expr: firebrick_reload_failed > 0
        for: 5m
        annotations:
          summary: "{{ $labels.file }} has a mistake, so its earlier version is still in force"
