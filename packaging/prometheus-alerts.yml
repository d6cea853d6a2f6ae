# The first rule takes the scrape job to be named pgstrace.
# The two thresholds on latency suit local SSDs. Set your own.
groups:
  - name: pgstrace
    rules:
      - alert: PgstraceNotTracing
        expr: pgstrace_up == 0 or up{job="pgstrace"} == 0
        for: 5m
        annotations:
          summary: "The server on {{ $labels.instance }} or its pgstrace is down, or pgstrace cannot attach. Run pgstrace doctor."
      - alert: PgstraceLosingEvents
        expr: rate(pgstrace_lost_events_total[5m]) > 0
        for: 15m
        annotations:
          summary: "Counts from {{ $labels.instance }} may be too low. pgstrace_shortfalls_total says why; raise --cells or --buffer."
      - alert: PgstraceQueriesUnknown
        expr: >
          rate(pgstrace_unattributed_syscalls_total[5m])
          > 0.1 * sum without (role, syscall, wait_event) (rate(pgstrace_syscalls_total[5m]))
          and ignoring (instrument) pgstrace_instrument_available{instrument="queries"} == 1
        for: 15m
        annotations:
          summary: "Over a tenth of the calls on {{ $labels.instance }} have no query. Run pgstrace doctor, or raise --max-queries."
      - alert: PostgresSessionsStuck
        expr: max without (wait_event) (pgstrace_oldest_call_seconds{wait_event!~"Timeout:.*|Client:.*"}) > 30
        for: 1m
        annotations:
          summary: "A session on {{ $labels.instance }} has been in one call for {{ $value | humanizeDuration }}. pgstrace trace -d 5s says what holds it."
      - alert: PostgresWalSyncsSlow
        expr: histogram_quantile(0.99, rate(pgstrace_wal_sync_duration_seconds_bucket[5m])) > 0.05
        for: 10m
        annotations:
          summary: "The p99 of WAL syncs on {{ $labels.instance }} is {{ $value | humanizeDuration }}. pgstrace trace -d 30s says why."
      - alert: PostgresReadsSlow
        expr: >
          histogram_quantile(0.99, sum without (role, syscall, wait_event) (
          rate(pgstrace_syscall_duration_seconds_bucket{wait_event="IO:DataFileRead", syscall=~"pread.*"}[5m]))) > 0.067
        for: 10m
        annotations:
          summary: "The p99 of table reads on {{ $labels.instance }} is {{ $value | humanizeDuration }}."
