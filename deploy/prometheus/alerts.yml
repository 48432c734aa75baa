# Alert rules for tpo nodes scraped as the job "tpo". docs/reference/alerts.md says what to do about each.
groups:
  - name: tpo
    rules:
      - alert: TpoNodeDown
        expr: up{job="tpo"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot scrape {{ $labels.instance }}

      - alert: TpoStreamFailed
        expr: tpo_stream_state{state="failed"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Stream {{ $labels.stream }} on {{ $labels.instance }} cannot start

      - alert: TpoStreamDegraded
        expr: tpo_stream_state{state="degraded"} == 1
        labels: {severity: critical}
        annotations:
          summary: Stream {{ $labels.stream }} on {{ $labels.instance }} cannot write

      - alert: TpoStreamNotRunning
        expr: sum without (state) (tpo_stream_state{state=~"starting|restarting"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Stream {{ $labels.stream }} on {{ $labels.instance }} is taking long to start

      - alert: TpoStreamStale
        expr: tpo_stream_stale == 1 and ignoring (state) tpo_stream_state{state="running"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Stream {{ $labels.stream }} on {{ $labels.instance }} is slow to answer its supervisor

      - alert: TpoStreamSilent
        expr: tpo_stream_silent == 1
        labels: {severity: critical}
        annotations:
          summary: Stream {{ $labels.stream }} on {{ $labels.instance }} has gone silent

      - alert: TpoArchiveStuck
        expr: tpo_archive_state{state=~"degraded|failed"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The archive of {{ $labels.stream }} on {{ $labels.instance }} is stuck

      - alert: TpoArchiveBehind
        expr: tpo_archive_pending_days > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: A day of {{ $labels.stream }} on {{ $labels.instance }} is not yet archived

      - alert: TpoKdbGatewayFailed
        expr: tpo_kdb_state{state="failed"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The kdb+ gateway of {{ $labels.stream }} on {{ $labels.instance }} cannot start

      - alert: TpoKdbRowsRefused
        expr: increase(tpo_kdb_bad_messages_total[5m]) + increase(tpo_kdb_lost_rows_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Rows from a q feed did not reach {{ $labels.stream }} on {{ $labels.instance }}

      - alert: TpoRestartLoop
        expr: increase(tpo_stream_restarts_total[10m]) > 3
        labels: {severity: warning}
        annotations:
          summary: Stream {{ $labels.stream }} on {{ $labels.instance }} keeps restarting

      # These two compare the nodes of one stream, which must differ in no label but `instance`.
      - alert: TpoNoStandby
        expr: >-
          count without (instance, role) (tpo_replica_role{role="running"})
          unless count without (instance, state) (tpo_stream_state{state="standby"} == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Stream {{ $labels.stream }} has no standby that could take over

      # It goes by position, since a standby that is stuck cannot measure its own lag.
      - alert: TpoStandbyLagging
        expr: >-
          (tpo_stream_current_position and ignoring (role) tpo_replica_role{role="standby"})
          < ignoring (instance) group_left
          max without (instance) (
            tpo_stream_durable_position offset 2m
            and ignoring (role) tpo_replica_role{role="running"} offset 2m
          )
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: The standby of stream {{ $labels.stream }} on {{ $labels.instance }} is over 2 minutes behind

      - alert: TpoJetStreamFilling
        expr: >-
          tpo_replica_storage_used_bytes / tpo_replica_storage_limit_bytes > 0.8
          and ignoring (role) tpo_replica_role{role!="standby"}
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: JetStream's storage for stream {{ $labels.stream }} on {{ $labels.instance }} is over 80% full

      - alert: TpoDiskFilling
        expr: >-
          tpo_disk_free_bytes / tpo_disk_size_bytes < 0.4
          and predict_linear(tpo_disk_free_bytes[1h], 4 * 3600) < 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The disk of stream {{ $labels.stream }} on {{ $labels.instance }} will be full within 4 hours

      - alert: TpoDiskAlmostFull
        expr: tpo_disk_free_bytes / tpo_disk_size_bytes < 0.05
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The disk of stream {{ $labels.stream }} on {{ $labels.instance }} is over 95% full

      - alert: TpoSlowSyncs
        expr: histogram_quantile(0.99, rate(tpo_sync_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Syncs of stream {{ $labels.stream }} on {{ $labels.instance }} take over 100 ms

      - alert: TpoSubscriberLagging
        expr: tpo_subscriber_lag_messages > 100000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Subscriber {{ $labels.subscriber }} of stream {{ $labels.stream }} on {{ $labels.instance }} is far behind

      - alert: TpoSubscriberDisconnected
        expr: increase(tpo_stream_disconnects_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Stream {{ $labels.stream }} on {{ $labels.instance }} cut a slow subscriber off from the ring

      - alert: TpoUnverifiableDrops
        expr: increase(tpo_stream_unverifiable_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Stream {{ $labels.stream }} on {{ $labels.instance }} dropped messages that may not have been duplicates

      - alert: TpoBusDown
        expr: sum without (state) (tpo_bus_state{state!="running"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The bus on {{ $labels.instance }} is not running, or cannot send

      - alert: TpoBusRestartLoop
        expr: increase(tpo_bus_restarts_total[10m]) > 3
        labels: {severity: warning}
        annotations:
          summary: The bus on {{ $labels.instance }} keeps restarting

      - alert: TpoBusDataLoss
        expr: increase(tpo_bus_losses_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The bus on {{ $labels.instance }} lost messages from another node

      - alert: TpoBusReceiverIsolated
        expr: tpo_bus_peer_isolated == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The bus on {{ $labels.instance }} no longer waits for {{ $labels.peer }}

      - alert: TpoBusSlowSubscriber
        expr: increase(tpo_bus_dropped_messages_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The bus on {{ $labels.instance }} dropped messages for a slow subscriber

      - alert: TpoBusLinkDown
        expr: sum without (state) (tpo_bus_link_state{state!="up"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The link from {{ $labels.instance }} to {{ $labels.neighbour }} is down

      - alert: TpoBusLinkFlapping
        expr: increase(tpo_bus_link_connections_total[10m]) > 3
        labels: {severity: warning}
        annotations:
          summary: The link from {{ $labels.instance }} to {{ $labels.neighbour }} keeps breaking

      - alert: TpoBusLinkDropping
        expr: increase(tpo_bus_link_dropped_messages_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The link from {{ $labels.instance }} to {{ $labels.neighbour }} dropped messages

      # A new daemon counts its own absence as a loss, which can leave the count where it was.
      - alert: TpoBusCaptureLoss
        expr: >-
          increase(tpo_bus_capture_losses_total[10m]) > 0
          or (tpo_bus_capture_losses_total > 0 and ignoring (stream) increase(tpo_bus_restarts_total[10m]) > 0)
        labels: {severity: critical}
        annotations:
          summary: Stream {{ $labels.stream }} on {{ $labels.instance }} may lack messages that it should have captured
