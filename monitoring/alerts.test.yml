# Each test has a series that must fire, and look-alikes that must not.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: latency rises with no errors
    interval: 1m
    input_series:
      - series: breakwater_circuit_call_duration_seconds_bucket{circuit="slow",le="0.1"}
        values: 0+60x90 5400x30
      - series: breakwater_circuit_call_duration_seconds_bucket{circuit="slow",le="1"}
        values: 0+60x120
      - series: breakwater_circuit_call_duration_seconds_bucket{circuit="slow",le="+Inf"}
        values: 0+60x120
      - series: breakwater_circuit_call_duration_seconds_count{circuit="slow"}
        values: 0+60x120
      - series: breakwater_circuit_calls_total{circuit="slow",outcome="failure"}
        values: 0x120
      - series: breakwater_circuit_call_duration_seconds_bucket{circuit="steady",le="0.1"}
        values: 0+60x120
      - series: breakwater_circuit_call_duration_seconds_bucket{circuit="steady",le="1"}
        values: 0+60x120
      - series: breakwater_circuit_call_duration_seconds_bucket{circuit="steady",le="+Inf"}
        values: 0+60x120
      - series: breakwater_circuit_call_duration_seconds_count{circuit="steady"}
        values: 0+60x120
      - series: breakwater_circuit_calls_total{circuit="steady",outcome="failure"}
        values: 0x120
      - series: breakwater_circuit_call_duration_seconds_bucket{circuit="failing",le="0.1"}
        values: 0+60x90 5400x30
      - series: breakwater_circuit_call_duration_seconds_bucket{circuit="failing",le="1"}
        values: 0+60x120
      - series: breakwater_circuit_call_duration_seconds_bucket{circuit="failing",le="+Inf"}
        values: 0+60x120
      - series: breakwater_circuit_call_duration_seconds_count{circuit="failing"}
        values: 0+60x120
      - series: breakwater_circuit_calls_total{circuit="failing",outcome="failure"}
        values: 0+30x120
    alert_rule_test:
      - { alertname: BreakwaterLatencyRising, eval_time: 95m, exp_alerts: [] }
      - alertname: BreakwaterLatencyRising
        eval_time: 110m
        exp_alerts:
          - exp_labels: { severity: warning, circuit: slow }
            exp_annotations:
              { summary: 'slow takes over twice its usual time, with hardly any errors' }

  - name: a queue only grows
    interval: 1m
    input_series:
      - series: breakwater_queue_depth{queue="growing"}
        values: 0+25x30
      - series: breakwater_queue_max_depth{queue="growing"}
        values: 1000x30
      - series: breakwater_queue_depth{queue="draining"}
        values: 900-20x30
      - series: breakwater_queue_max_depth{queue="draining"}
        values: 1000x30
      - series: breakwater_queue_depth{queue="bursts"}
        values: 0+200x3 0+200x3 0+200x3 0+200x3 0+200x3 0+200x3 0+200x3 0+200x3
      - series: breakwater_queue_max_depth{queue="bursts"}
        values: 1000x30
    alert_rule_test:
      - { alertname: BreakwaterQueueGrowing, eval_time: 10m, exp_alerts: [] }
      - alertname: BreakwaterQueueGrowing
        eval_time: 23m
        exp_alerts:
          - exp_labels: { severity: warning, queue: growing }
            exp_annotations: { summary: 'Queue growing only grows' }

  - name: a queue stays full
    interval: 1m
    input_series:
      - series: breakwater_queue_depth{queue="full"}
        values: 0x4 1000x25
      - series: breakwater_queue_max_depth{queue="full"}
        values: 1000x30
      - series: breakwater_queue_depth{queue="spike"}
        values: 0x16 1000x2 0x10
      - series: breakwater_queue_max_depth{queue="spike"}
        values: 1000x30
    alert_rule_test:
      - { alertname: BreakwaterQueueStuckFull, eval_time: 10m, exp_alerts: [] }
      - alertname: BreakwaterQueueStuckFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, queue: full }
            exp_annotations: { summary: 'Queue full stays full' }

  - name: a short queue sheds
    interval: 1m
    input_series:
      - series: breakwater_queue_calls_total{queue="behind",outcome="completed"}
        values: 0+100x20
      - series: breakwater_queue_calls_total{queue="behind",outcome="expired"}
        values: 0+50x20
      - series: breakwater_queue_calls_total{queue="fine",outcome="completed"}
        values: 0+100x20
      - series: breakwater_queue_calls_total{queue="fine",outcome="refused"}
        values: 0+1x20
    alert_rule_test:
      - { alertname: BreakwaterQueueShedding, eval_time: 8m, exp_alerts: [] }
      - alertname: BreakwaterQueueShedding
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, queue: behind }
            exp_annotations: { summary: 'Queue behind turns away over 5% of its calls' }

  - name: a circuit never closes
    interval: 1m
    input_series:
      - series: breakwater_circuit_state{circuit="stuck",state="open"}
        values: 1 1 0 1 1 0 1 1 0 1 1 0 1 1 0 1 1 0 1 1 0
      - series: breakwater_circuit_transitions_total{circuit="stuck",to="closed"}
        values: 0x20
      - series: breakwater_circuit_state{circuit="mended",state="open"}
        values: 1x5 0x14
      - series: breakwater_circuit_transitions_total{circuit="mended",to="closed"}
        values: 0x5 1x14
      - series: breakwater_circuit_state{circuit="flapping",state="open"}
        values: 1x20
      - series: breakwater_circuit_transitions_total{circuit="flapping",to="closed"}
        values: 0+1x20
    alert_rule_test:
      - { alertname: BreakwaterCircuitNeverCloses, eval_time: 8m, exp_alerts: [] }
      - alertname: BreakwaterCircuitNeverCloses
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, circuit: stuck, state: open }
            exp_annotations: { summary: 'Circuit stuck has not closed for 10 minutes' }

  - name: retries feed an outage
    interval: 1m
    input_series:
      - series: breakwater_retry_calls_total{policy="storm"}
        values: 0+600x20
      - series: breakwater_retries_total{policy="storm"}
        values: 0+120x20
      - series: breakwater_retry_budget_exhausted_total{policy="storm"}
        values: 0+480x20
      - series: breakwater_retry_calls_total{policy="calm"}
        values: 0+600x20
      - series: breakwater_retries_total{policy="calm"}
        values: 0+12x20
      - series: breakwater_retry_budget_exhausted_total{policy="calm"}
        values: 0+0x20
      - series: breakwater_retry_calls_total{policy="quiet"}
        values: 0+2x20
      - series: breakwater_retries_total{policy="quiet"}
        values: 0+1x20
      - series: breakwater_retry_budget_exhausted_total{policy="quiet"}
        values: 0+0x20
    alert_rule_test:
      - { alertname: BreakwaterRetriesFeedingOutage, eval_time: 3m, exp_alerts: [] }
      - alertname: BreakwaterRetriesFeedingOutage
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, policy: storm }
            exp_annotations: { summary: 'storm keeps adding retries to a failing dependency' }

  - name: the event loop lags
    interval: 1m
    input_series:
      - series: breakwater_event_loop_delay_seconds{instance="late"}
        values: 0.3x20
      - series: breakwater_event_loop_delay_seconds{instance="one-pause"}
        values: 0.002x9 5 0.002x9
    alert_rule_test:
      - { alertname: BreakwaterEventLoopLag, eval_time: 3m, exp_alerts: [] }
      - alertname: BreakwaterEventLoopLag
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: late }
            exp_annotations: { summary: 'The event loop of late is usually over 100 ms late' }

  - name: memory only climbs
    interval: 1m
    input_series:
      - series: breakwater_process_heap_used_bytes{instance="heap"}
        values: 100+1x180
      - series: breakwater_process_resident_memory_bytes{instance="buffers"}
        values: 100+1x180
      - series: breakwater_process_heap_used_bytes{instance="sawtooth"}
        values: 100+10x19 100+10x19 100+10x19 100+10x19 100+10x19 100+10x19 100+10x19 100+10x19 100+10x19
      - series: breakwater_process_heap_used_bytes{instance="warming"}
        values: 100+10x19 300x160
    alert_rule_test:
      - { alertname: BreakwaterMemoryClimbing, eval_time: 80m, exp_alerts: [] }
      - alertname: BreakwaterMemoryClimbing
        eval_time: 150m
        exp_alerts:
          - exp_labels: { severity: warning, instance: heap }
            exp_annotations: { summary: 'The memory of heap only climbs' }
          - exp_labels: { severity: warning, instance: buffers }
            exp_annotations: { summary: 'The memory of buffers only climbs' }

  - name: a store is down
    interval: 1m
    input_series:
      - series: breakwater_store_up{instance="away",store="redis"}
        values: 1 0x9
      - series: breakwater_store_up{instance="blip",store="redis"}
        values: 1x4 0 1x4
    alert_rule_test:
      - { alertname: BreakwaterStoreDown, eval_time: 2m, exp_alerts: [] }
      - alertname: BreakwaterStoreDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, instance: away, store: redis }
            exp_annotations: { summary: 'away cannot reach its store redis' }

  - name: jobs fail
    interval: 1m
    input_series:
      - series: breakwater_job_failures_total{queue="mail",state="failed"}
        values: 0x19 1x20
      - series: breakwater_job_failures_total{queue="mended",state="failed"}
        values: 0 9x39
    alert_rule_test:
      - { alertname: BreakwaterJobsFailing, eval_time: 15m, exp_alerts: [] }
      - alertname: BreakwaterJobsFailing
        eval_time: 22m
        exp_alerts:
          - exp_labels: { severity: warning, queue: mail }
            exp_annotations:
              { summary: 'Jobs of queue mail failed or never ran: see the error log' }
      - { alertname: BreakwaterJobsFailing, eval_time: 35m, exp_alerts: [] }

  - name: background work fails, for the first time or again
    interval: 1m
    input_series:
      - series: breakwater_background_failures_total{source="first"}
        values: _x20 1x20
      - series: breakwater_background_failures_total{source="again"}
        values: 1x19 2x20
      - series: breakwater_background_failures_total{source="old"}
        values: 3x40
    alert_rule_test:
      - { alertname: BreakwaterBackgroundFailure, eval_time: 15m, exp_alerts: [] }
      - alertname: BreakwaterBackgroundFailure
        eval_time: 22m
        exp_alerts:
          - exp_labels: { severity: warning, source: first }
            exp_annotations: { summary: 'first failed where no caller saw it: see the error log' }
          - exp_labels: { severity: warning, source: again }
            exp_annotations: { summary: 'again failed where no caller saw it: see the error log' }
      - { alertname: BreakwaterBackgroundFailure, eval_time: 35m, exp_alerts: [] }

  - name: a queue starts nothing
    interval: 1m
    input_series:
      - series: breakwater_queue_stalled_seconds{queue="stuck"}
        values: 0+60x40
      - series: breakwater_queue_stalled_seconds{queue="slow"}
        values: 0+60x12 0+60x12 0+60x12
      - series: breakwater_queue_paused{queue="forgotten"}
        values: 1x40
      - series: breakwater_queue_paused{queue="resumed"}
        values: 1x9 0x30
    alert_rule_test:
      - { alertname: BreakwaterQueueStalled, eval_time: 12m, exp_alerts: [] }
      - alertname: BreakwaterQueueStalled
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, queue: stuck }
            exp_annotations: { summary: 'Queue stuck is paused or stuck, and starts no call' }
          - exp_labels: { severity: warning, queue: forgotten }
            exp_annotations: { summary: 'Queue forgotten is paused or stuck, and starts no call' }

  - name: many keys do not make a queue full
    interval: 1m
    input_series:
      - { series: 'breakwater_queue_depth{queue="tenants"}', values: 50x20 }
      - { series: 'breakwater_queue_max_depth{queue="tenants"}', values: 10x20 }
      - { series: 'breakwater_queue_keys{queue="tenants"}', values: 25x20 }
    alert_rule_test:
      - { alertname: BreakwaterQueueStuckFull, eval_time: 15m, exp_alerts: [] }

  - name: a URL of an upstream stays out
    interval: 1m
    input_series:
      - { series: 'breakwater_upstream_up{upstream="stock",url="dead"}', values: 0x20 }
      - { series: 'breakwater_upstream_up{upstream="stock",url="restarted"}', values: 0x2 1x18 }
    alert_rule_test:
      - alertname: BreakwaterUpstreamUrlOut
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, upstream: stock, url: dead }
            exp_annotations: { summary: 'dead of upstream stock is mostly out of service' }
