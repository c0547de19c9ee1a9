# Prometheus rules for trouble that an error rate does not show.
groups:
  - name: nestjs-breakwater
    rules:
      - alert: BreakwaterLatencyRising
        expr: |
          histogram_quantile(0.95, sum by (job, circuit, le) (rate(breakwater_circuit_call_duration_seconds_bucket[5m])))
            > 2 * histogram_quantile(0.95, sum by (job, circuit, le) (rate(breakwater_circuit_call_duration_seconds_bucket[1h] offset 30m)))
            > 0.1
          and
          sum by (job, circuit) (rate(breakwater_circuit_calls_total{outcome="failure"}[5m]))
            < 0.01 * sum by (job, circuit) (rate(breakwater_circuit_call_duration_seconds_count[5m]))
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.circuit }} takes over twice its usual time, with hardly any errors'

      - alert: BreakwaterQueueGrowing
        expr: |
          breakwater_queue_depth > 0.1 * breakwater_queue_max_depth
          and min_over_time(breakwater_queue_depth[5m]) > min_over_time(breakwater_queue_depth[5m] offset 5m)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'Queue {{ $labels.queue }} only grows'

      # With several keys, the depth is their sum and the limit is for each.
      - alert: BreakwaterQueueStuckFull
        expr: |
          avg_over_time(breakwater_queue_depth[5m]) > 0.9 * breakwater_queue_max_depth
          unless breakwater_queue_keys > 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: 'Queue {{ $labels.queue }} stays full'

      - alert: BreakwaterQueueStalled
        expr: breakwater_queue_stalled_seconds > 600 or breakwater_queue_paused == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'Queue {{ $labels.queue }} is paused or stuck, and starts no call'

      # A queue that sheds its stale waiters stays short, so its depth shows nothing.
      - alert: BreakwaterQueueShedding
        expr: |
          sum by (job, queue) (rate(breakwater_queue_calls_total{outcome=~"refused|dropped|expired"}[5m]))
            > 0.05 * sum by (job, queue) (rate(breakwater_queue_calls_total[5m]))
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'Queue {{ $labels.queue }} turns away over 5% of its calls'

      # Failing probes keep a circuit changing state. One that is half-open and idle is no outage.
      - alert: BreakwaterCircuitNeverCloses
        expr: |
          max_over_time(breakwater_circuit_state{state="open"}[2m]) > 0
          unless ignoring (state, to) increase(breakwater_circuit_transitions_total{to="closed"}[2m]) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: 'Circuit {{ $labels.circuit }} has not closed for 10 minutes'

      # The other URLs take its calls, so no error shows until the last one fails too.
      - alert: BreakwaterUpstreamUrlOut
        expr: avg by (job, upstream, url) (avg_over_time(breakwater_upstream_up[5m])) < 0.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.url }} of upstream {{ $labels.upstream }} is mostly out of service'

      - alert: BreakwaterRetriesFeedingOutage
        expr: |
          sum by (job, policy) (rate(breakwater_retries_total[5m]) + rate(breakwater_retry_budget_exhausted_total[5m]))
            > 0.15 * sum by (job, policy) (rate(breakwater_retry_calls_total[5m]))
          and sum by (job, policy) (rate(breakwater_retries_total[5m])) > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.policy }} keeps adding retries to a failing dependency'

      - alert: BreakwaterEventLoopLag
        expr: quantile_over_time(0.5, breakwater_event_loop_delay_seconds[5m]) > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'The event loop of {{ $labels.instance }} is usually over 100 ms late'

      # The floor is what garbage collection leaves, so a sawtooth does not count.
      - alert: BreakwaterMemoryClimbing
        expr: |
          min_over_time(breakwater_process_heap_used_bytes[30m]) > 1.05 * min_over_time(breakwater_process_heap_used_bytes[30m] offset 30m)
          and min_over_time(breakwater_process_heap_used_bytes[30m] offset 30m) > 1.05 * min_over_time(breakwater_process_heap_used_bytes[30m] offset 1h)
          or
          min_over_time(breakwater_process_resident_memory_bytes[30m]) > 1.05 * min_over_time(breakwater_process_resident_memory_bytes[30m] offset 30m)
          and min_over_time(breakwater_process_resident_memory_bytes[30m] offset 30m) > 1.05 * min_over_time(breakwater_process_resident_memory_bytes[30m] offset 1h)
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: 'The memory of {{ $labels.instance }} only climbs'

      - alert: BreakwaterStoreDown
        expr: breakwater_store_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }} cannot reach its store {{ $labels.store }}'

      - alert: BreakwaterJobsFailing
        expr: sum by (job, queue) (increase(breakwater_job_failures_total[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: 'Jobs of queue {{ $labels.queue }} failed or never ran: see the error log'

      # A source has no series before its first failure, which increase() alone would miss.
      - alert: BreakwaterBackgroundFailure
        expr: |
          sum by (job, source) (
            increase(breakwater_background_failures_total[10m]) > 0
            or (breakwater_background_failures_total unless breakwater_background_failures_total offset 10m)
          )
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.source }} failed where no caller saw it: see the error log'
