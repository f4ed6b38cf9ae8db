# Prometheus alert rules for `mbc-stream serve`. They expect the scrape job to be named mbc-stream.
#
# A partition outlives the process that holds it, so baselines are by deployment and partition, not by instance.
# The labels job, namespace and service identify a deployment. If daemons for different inputs share a job and a
# namespace, give each its own service label in the scrape config.
groups:
  - name: mbc-stream
    rules:
      - alert: MbcDown
        # A target that has left service discovery has no `up` series. The last clause finds a deployment that has lost
        # all its targets while others still have theirs. It resolves after a day, or when the deployment returns.
        expr: >
          up{job="mbc-stream"} == 0
          or absent(up{job="mbc-stream"})
          or (
            group by (job, namespace, service) (last_over_time(up{job="mbc-stream"}[1d]))
            unless group by (job, namespace, service) (up{job="mbc-stream"})
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.instance $labels.service $labels.namespace $labels.job }} is unreachable, or has no scrape target."
      - alert: MbcNotReady
        expr: mbc_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is stalled, or cannot reach Kafka, join its group or find a snapshot. Its log has the cause."
      - alert: MbcFallingBehind
        expr: mbc_consumer_lag > 10000 and deriv(mbc_consumer_lag[10m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Partition {{ $labels.partition }} is {{ $value }} records behind, and the lag is growing."
      - alert: MbcCheckpointOld
        expr: mbc_checkpoint_age_seconds > 600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not written a checkpoint for {{ $value | humanizeDuration }}."
      - alert: MbcInternalErrors
        # `increase` misses an error before a process's first scrape, so the second clause covers new series.
        expr: >
          increase(mbc_internal_errors_total[30m]) > 0
          or (mbc_internal_errors_total > 0 unless mbc_internal_errors_total offset 30m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} had an internal error and restored its checkpoint. Its log has the traceback."
      - alert: MbcBadRecords
        expr: >
          sum by (instance) (rate(mbc_records_total{outcome="refused"}[10m]))
          > 0.01 * sum by (instance) (rate(mbc_records_total[10m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} rejects over 1% of its records. The dead letters give the reasons."
      - alert: MbcLabelsLost
        expr: increase(mbc_losses_total{cause=~"label_.*"}[30m]) > 100
        labels: {severity: warning}
        annotations:
          summary: "Labels are not being joined to their rows ({{ $labels.cause }}). Check the ids, the partitioning and the expiry."
      - alert: MbcAccuracyFell
        # Here and below, a comparison that is true for every number filters out NaN samples.
        expr: >
          avg_over_time((avg by (job, namespace, service, partition) (mbc_mean_accuracy >= 0))[15m:1m])
          < avg_over_time((avg by (job, namespace, service, partition) (mbc_mean_accuracy >= 0))[6h:1m] offset 15m) - 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Mean accuracy on partition {{ $labels.partition }} is 10 points below its six-hour average."
      - alert: MbcLabelsStopped
        # Where labels come in a batch each night, make `for` longer than a day.
        expr: >
          max by (job, namespace, service, partition) (mbc_rows_since_label) >= 1000
          and max by (job, namespace, service, partition) (max_over_time((mbc_mean_accuracy >= 0)[7d:5m]))
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Partition {{ $labels.partition }} has had no label for {{ $value }} rows, so its accuracy is unknown."
      - alert: MbcRowsSurprising
        expr: >
          avg by (job, namespace, service, partition) (mbc_surprise > -Inf)
          > avg_over_time((avg by (job, namespace, service, partition) (mbc_surprise > -Inf))[6h:1m] offset 15m) + 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The rows of partition {{ $labels.partition }} are less likely than in the last six hours. The drift events name the columns."
      - alert: MbcValuesMissing
        expr: >
          avg by (job, namespace, service, partition) (mbc_missing_share >= 0)
          > avg_over_time((avg by (job, namespace, service, partition) (mbc_missing_share >= 0))[6h:1m] offset 15m) + 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the values in partition {{ $labels.partition }} are missing, which is above the six-hour average."
      - alert: MbcValuesUnseen
        expr: >
          avg by (job, namespace, service, partition) (mbc_unseen_share >= 0)
          > avg_over_time((avg by (job, namespace, service, partition) (mbc_unseen_share >= 0))[6h:1m] offset 15m) + 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the values in partition {{ $labels.partition }} are new or out of range."
      - alert: MbcPredictionsShifted
        expr: >
          abs(
            avg by (job, namespace, service, partition) (mbc_commonest_prediction_share >= 0)
            - avg_over_time((avg by (job, namespace, service, partition) (mbc_commonest_prediction_share >= 0))[6h:1m] offset 15m)
          ) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The prediction distribution in partition {{ $labels.partition }} differs from that of the last six hours."
      - alert: MbcRecordsDeleted
        expr: increase(mbc_losses_total{cause="record_deleted"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has skipped records that were deleted before it read them."
      - alert: MbcHttpOverloaded
        expr: rate(mbc_http_refusals_total{status="429"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} rejects requests because its queue is full."
      - alert: MbcDrift
        expr: increase(mbc_drifts_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has detected drift. The drift events name the variables."
