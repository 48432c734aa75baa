# Run with `promtool test rules alerts.test.yml`. Each alert is checked once quiet and once firing.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - series: up{job="tpo",instance="node1"}
        values: 1 1 0x5
      - series: up{job="other",instance="node1"}
        values: 0x7
    alert_rule_test:
      - {alertname: TpoNodeDown, eval_time: 2m}
      - alertname: TpoNodeDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: node1, job: tpo}
            exp_annotations:
              summary: Prometheus cannot scrape node1

  - interval: 1m
    input_series:
      - series: tpo_stream_state{stream="s",instance="node1",state="failed"}
        values: 0 0 1x5
    alert_rule_test:
      - {alertname: TpoStreamFailed, eval_time: 2m}
      - alertname: TpoStreamFailed
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: node1, stream: s, state: failed}
            exp_annotations:
              summary: Stream s on node1 cannot start

  - interval: 1m
    input_series:
      - series: tpo_stream_state{stream="s",instance="node1",state="degraded"}
        values: 0 0 1x5
    alert_rule_test:
      - {alertname: TpoStreamDegraded, eval_time: 1m}
      - alertname: TpoStreamDegraded
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: node1, stream: s, state: degraded}
            exp_annotations:
              summary: Stream s on node1 cannot write

  - interval: 1m
    input_series:
      - series: tpo_stream_state{stream="s",instance="node1",state="starting"}
        values: 1 1 1 0x9
      - series: tpo_stream_state{stream="s",instance="node1",state="restarting"}
        values: 0 0 0 1x9
      - series: tpo_stream_state{stream="off",instance="node1",state="stopped"}
        values: 1x12
    alert_rule_test:
      - {alertname: TpoStreamNotRunning, eval_time: 4m}
      - alertname: TpoStreamNotRunning
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1, stream: s}
            exp_annotations:
              summary: Stream s on node1 is taking long to start

  - interval: 1m
    input_series:
      - series: tpo_stream_stale{stream="s",instance="node1"}
        values: 1x5
      - series: tpo_stream_state{stream="s",instance="node1",state="running"}
        values: 1x5
      - series: tpo_stream_stale{stream="off",instance="node1"}
        values: 1x5
      - series: tpo_stream_state{stream="off",instance="node1",state="running"}
        values: 0x5
    alert_rule_test:
      - {alertname: TpoStreamStale, eval_time: 1m}
      - alertname: TpoStreamStale
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1, stream: s}
            exp_annotations:
              summary: Stream s on node1 is slow to answer its supervisor

  - interval: 1m
    input_series:
      - series: tpo_stream_restarts_total{stream="s",instance="node1"}
        values: 0x10 1x10 1+1x10
    alert_rule_test:
      - {alertname: TpoRestartLoop, eval_time: 15m}
      - alertname: TpoRestartLoop
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1, stream: s}
            exp_annotations:
              summary: Stream s on node1 keeps restarting

  - interval: 1m
    input_series:
      - series: tpo_disk_free_bytes{stream="s",instance="node1"}
        values: 300x60 300-3x60
      - series: tpo_disk_size_bytes{stream="s",instance="node1"}
        values: 1000x121
    alert_rule_test:
      - {alertname: TpoDiskFilling, eval_time: 60m}
      - alertname: TpoDiskFilling
        eval_time: 120m
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1, stream: s}
            exp_annotations:
              summary: The disk of stream s on node1 will be full within 4 hours

  - interval: 1m
    input_series:
      - series: tpo_disk_free_bytes{stream="s",instance="node1"}
        values: 60 60 60 40x5
      - series: tpo_disk_size_bytes{stream="s",instance="node1"}
        values: 1000x8
    alert_rule_test:
      - {alertname: TpoDiskAlmostFull, eval_time: 2m}
      - alertname: TpoDiskAlmostFull
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: node1, stream: s}
            exp_annotations:
              summary: The disk of stream s on node1 is over 95% full

  - interval: 1m
    input_series:
      - series: tpo_sync_duration_seconds_bucket{stream="s",instance="node1",le="0.1"}
        values: 0+100x20 2090+90x20
      - series: tpo_sync_duration_seconds_bucket{stream="s",instance="node1",le="0.5"}
        values: 0+100x41
      - series: tpo_sync_duration_seconds_bucket{stream="s",instance="node1",le="+Inf"}
        values: 0+100x41
    alert_rule_test:
      - {alertname: TpoSlowSyncs, eval_time: 20m}
      - alertname: TpoSlowSyncs
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1, stream: s}
            exp_annotations:
              summary: Syncs of stream s on node1 take over 100 ms

  - interval: 1m
    input_series:
      - series: tpo_subscriber_lag_messages{stream="s",instance="node1",subscriber="rdb"}
        values: 0 200000x3 0 200000x9
    alert_rule_test:
      - {alertname: TpoSubscriberLagging, eval_time: 7m}
      - alertname: TpoSubscriberLagging
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1, stream: s, subscriber: rdb}
            exp_annotations:
              summary: Subscriber rdb of stream s on node1 is far behind

  - interval: 1m
    input_series:
      - series: tpo_stream_disconnects_total{stream="s",instance="node1"}
        values: 4 4 0 0 1 1
    alert_rule_test:
      - {alertname: TpoSubscriberDisconnected, eval_time: 3m}
      - alertname: TpoSubscriberDisconnected
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1, stream: s}
            exp_annotations:
              summary: Stream s on node1 cut a slow subscriber off from the ring

  - interval: 1m
    input_series:
      - series: tpo_stream_unverifiable_total{stream="s",instance="node1"}
        values: 0 0 0 0 7 7
    alert_rule_test:
      - {alertname: TpoUnverifiableDrops, eval_time: 3m}
      - alertname: TpoUnverifiableDrops
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: node1, stream: s}
            exp_annotations:
              summary: Stream s on node1 dropped messages that may not have been duplicates

  - interval: 1m
    input_series:
      - series: tpo_bus_state{instance="node1",state="running"}
        values: 1 1 0x5
      - series: tpo_bus_state{instance="node1",state="failed"}
        values: 0 0 1x5
    alert_rule_test:
      - {alertname: TpoBusDown, eval_time: 2m}
      - alertname: TpoBusDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: node1}
            exp_annotations:
              summary: The bus on node1 is not running, or cannot send

  - interval: 1m
    input_series:
      - series: tpo_bus_restarts_total{instance="node1"}
        values: 0x10 1x10 1+1x10
    alert_rule_test:
      - {alertname: TpoBusRestartLoop, eval_time: 15m}
      - alertname: TpoBusRestartLoop
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1}
            exp_annotations:
              summary: The bus on node1 keeps restarting

  - interval: 1m
    input_series:
      - series: tpo_bus_losses_total{instance="node1"}
        values: 4 4 0 0 1 1
    alert_rule_test:
      - {alertname: TpoBusDataLoss, eval_time: 3m}
      - alertname: TpoBusDataLoss
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: node1}
            exp_annotations:
              summary: The bus on node1 lost messages from another node

  - interval: 1m
    input_series:
      - series: tpo_bus_peer_isolated{instance="node1",peer="192.0.2.2:7310"}
        values: 0 0 1x5
      - series: tpo_bus_peer_isolated{instance="node1",peer="192.0.2.3:7310"}
        values: 0x7
    alert_rule_test:
      - {alertname: TpoBusReceiverIsolated, eval_time: 2m}
      - alertname: TpoBusReceiverIsolated
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1, peer: "192.0.2.2:7310"}
            exp_annotations:
              summary: The bus on node1 no longer waits for 192.0.2.2:7310

  - interval: 1m
    input_series:
      - series: tpo_bus_dropped_messages_total{instance="node1"}
        values: 0 0 0 0 7 7
    alert_rule_test:
      - {alertname: TpoBusSlowSubscriber, eval_time: 3m}
      - alertname: TpoBusSlowSubscriber
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1}
            exp_annotations:
              summary: The bus on node1 dropped messages for a slow subscriber

  - interval: 1m
    input_series:
      - series: tpo_bus_link_state{instance="node1",neighbour="london:7311",state="up"}
        values: 1 1 0x5
      - series: tpo_bus_link_state{instance="node1",neighbour="london:7311",state="connecting"}
        values: 0 0 1 0x4
      - series: tpo_bus_link_state{instance="node1",neighbour="london:7311",state="failed"}
        values: 0 0 0 1x4
    alert_rule_test:
      - {alertname: TpoBusLinkDown, eval_time: 2m}
      - alertname: TpoBusLinkDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: node1, neighbour: "london:7311"}
            exp_annotations:
              summary: The link from node1 to london:7311 is down

  - interval: 1m
    input_series:
      - series: tpo_bus_link_connections_total{instance="node1",neighbour="london:7311"}
        values: 1x10 2x10 2+1x10
    alert_rule_test:
      - {alertname: TpoBusLinkFlapping, eval_time: 15m}
      - alertname: TpoBusLinkFlapping
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1, neighbour: "london:7311"}
            exp_annotations:
              summary: The link from node1 to london:7311 keeps breaking

  - interval: 1m
    input_series:
      - series: tpo_bus_link_dropped_messages_total{instance="node1",neighbour="london:7311"}
        values: 4 4 0 0 7 7
    alert_rule_test:
      - {alertname: TpoBusLinkDropping, eval_time: 3m}
      - alertname: TpoBusLinkDropping
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: node1, neighbour: "london:7311"}
            exp_annotations:
              summary: The link from node1 to london:7311 dropped messages

  - interval: 1m
    input_series:
      - series: tpo_bus_capture_losses_total{instance="node1",stream="s"}
        values: 0 0 0 0 1x30
      - series: tpo_bus_restarts_total{instance="node1"}
        values: 0x24 1x9
    alert_rule_test:
      - {alertname: TpoBusCaptureLoss, eval_time: 3m}
      - alertname: TpoBusCaptureLoss
        eval_time: 5m
        exp_alerts: &capture_loss
          - exp_labels: {severity: critical, instance: node1, stream: s}
            exp_annotations:
              summary: Stream s on node1 may lack messages that it should have captured
      - {alertname: TpoBusCaptureLoss, eval_time: 20m}
      - {alertname: TpoBusCaptureLoss, eval_time: 26m, exp_alerts: *capture_loss}

  - interval: 1m
    input_series:
      - series: tpo_replica_role{stream="s",instance="node1",role="running"}
        values: 1x20
      - series: tpo_stream_state{stream="s",instance="node1",state="standby"}
        values: 0x20
      - series: tpo_stream_state{stream="s",instance="node2",state="standby"}
        values: 1x7 stale
      - series: tpo_stream_state{stream="other",instance="node3",state="standby"}
        values: 1x20
    alert_rule_test:
      - {alertname: TpoNoStandby, eval_time: 7m}
      - alertname: TpoNoStandby
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, stream: s}
            exp_annotations:
              summary: Stream s has no standby that could take over

  - interval: 1m
    input_series:
      - series: tpo_replica_role{stream="s",instance="node1",role="running"}
        values: 1x20
      - series: tpo_stream_durable_position{stream="s",instance="node1"}
        values: 1000+1000x20
      - series: tpo_replica_role{stream="s",instance="node2",role="standby"}
        values: 1x20
      - series: tpo_stream_current_position{stream="s",instance="node2"}
        values: 0+1000x8 8000x11
      - series: tpo_replica_role{stream="s",instance="node3",role="standby"}
        values: 1x20
      - series: tpo_stream_current_position{stream="s",instance="node3"}
        values: 0+1000x20
    alert_rule_test:
      - {alertname: TpoStandbyLagging, eval_time: 9m}
      - alertname: TpoStandbyLagging
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, instance: node2, stream: s}
            exp_annotations:
              summary: The standby of stream s on node2 is over 2 minutes behind

  - interval: 1m
    input_series:
      - series: tpo_replica_role{stream="s",instance="node1",role="running"}
        values: 1x6
      - series: tpo_replica_storage_used_bytes{stream="s",instance="node1"}
        values: 70 70 70 85x3
      - series: tpo_replica_storage_limit_bytes{stream="s",instance="node1"}
        values: 100x6
    alert_rule_test:
      - {alertname: TpoJetStreamFilling, eval_time: 2m}
      - alertname: TpoJetStreamFilling
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1, stream: s}
            exp_annotations:
              summary: JetStream's storage for stream s on node1 is over 80% full

  - interval: 1m
    input_series:
      - series: tpo_kdb_state{stream="s",instance="node1",state="failed"}
        values: 0 0 1x5
      - series: tpo_kdb_bad_messages_total{stream="s",instance="node1"}
        values: 0 0 0 1x4
      - series: tpo_kdb_lost_rows_total{stream="s",instance="node1"}
        values: 0x7
    alert_rule_test:
      - {alertname: TpoKdbGatewayFailed, eval_time: 2m}
      - alertname: TpoKdbGatewayFailed
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: node1, stream: s, state: failed}
            exp_annotations:
              summary: The kdb+ gateway of s on node1 cannot start
      - {alertname: TpoKdbRowsRefused, eval_time: 2m}
      - alertname: TpoKdbRowsRefused
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: node1, stream: s}
            exp_annotations:
              summary: Rows from a q feed did not reach s on node1

  - interval: 1m
    input_series:
      - series: tpo_archive_state{stream="s",instance="node1",state="degraded"}
        values: 0 0 1x10
      - series: tpo_archive_pending_days{stream="s",instance="node1"}
        values: 0 0 1x400
    alert_rule_test:
      - {alertname: TpoArchiveStuck, eval_time: 6m}
      - alertname: TpoArchiveStuck
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, instance: node1, stream: s, state: degraded}
            exp_annotations:
              summary: The archive of s on node1 is stuck
      - {alertname: TpoArchiveBehind, eval_time: 5h}
      - alertname: TpoArchiveBehind
        eval_time: 6h5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: node1, stream: s}
            exp_annotations:
              summary: A day of s on node1 is not yet archived

  - interval: 1m
    input_series:
      - series: tpo_stream_silent{stream="s",instance="node1"}
        values: 0 0 1 0
    alert_rule_test:
      - {alertname: TpoStreamSilent, eval_time: 1m}
      - alertname: TpoStreamSilent
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: node1, stream: s}
            exp_annotations:
              summary: Stream s on node1 has gone silent
      - {alertname: TpoStreamSilent, eval_time: 3m}
