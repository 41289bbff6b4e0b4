# promtool test rules deploy/prometheus/alerts.test.yaml

rule_files: [alerts.yaml]

tests:
  - name: only a domain past its limit fires, and a change of leader does not reset the wait
    interval: 1m
    input_series:
      - {series: 'wattshed_domain_counted_watts{job="a",instance="1",domain="rack:r1"}', values: 15000 15000 stale}
      - {series: 'wattshed_domain_limit_watts{job="a",instance="1",domain="rack:r1"}', values: 13500 13500 stale}
      - {series: 'wattshed_domain_counted_watts{job="a",instance="2",domain="rack:r1"}', values: _ _ 15000 13000}
      - {series: 'wattshed_domain_limit_watts{job="a",instance="2",domain="rack:r1"}', values: _ _ 13500 13500}
      - {series: 'wattshed_domain_counted_watts{job="a",instance="2",domain="rack:r2"}', values: 13500+0x3}
      - {series: 'wattshed_domain_limit_watts{job="a",instance="2",domain="rack:r2"}', values: 13500+0x3}
      - {series: 'wattshed_domain_counted_watts{job="a",instance="2",domain="room:uncapped"}', values: 99000+0x3}
    alert_rule_test:
      - {eval_time: 1m, alertname: WattshedDomainOverLimit}
      - eval_time: 2m
        alertname: WattshedDomainOverLimit
        exp_alerts:
          - exp_labels: {job: a, domain: "rack:r1", severity: critical}
            exp_annotations:
              summary: rack:r1 is 1.5kW over its limit
              description: It takes nothing new, but nothing is evicted. See `wattshed facility`.
      - {eval_time: 3m, alertname: WattshedDomainOverLimit}

  - name: a timed cap fires only once it has started and is missed
    interval: 1m
    input_series:
      - {series: 'wattshed_domain_over_watts{job="a",domain="rack:r1"}', values: 600 600 0}
      - {series: 'wattshed_domain_timed_cap{job="a",domain="rack:r1"}', values: _ 1 1}
    alert_rule_test:
      - {eval_time: 0m, alertname: WattshedTimedCapMissed}
      - eval_time: 1m
        alertname: WattshedTimedCapMissed
        exp_alerts:
          - exp_labels: {job: a, domain: "rack:r1", severity: critical}
            exp_annotations:
              summary: rack:r1 may draw 600W over its timed cap
              description: What is left is not preemptible, or has not stopped. Stop some by hand.
      - {eval_time: 2m, alertname: WattshedTimedCapMissed}

  - name: hosts that go on ignoring limits fire, and so does a window on nodes with work
    interval: 1m
    input_series:
      - {series: 'wattshed_limit_hosts{job="a",state="ignoring"}', values: 1 0 2 2 2}
      - {series: 'wattshed_domain_window_replicas{job="a",domain="rack:r1"}', values: _ _ _ _ 3}
      - {series: 'wattshed_domain_window_replicas{job="a",domain="rack:r2"}', values: _ _ _ _ 0}
    alert_rule_test:
      - {eval_time: 3m, alertname: WattshedLimitsIgnored}
      - eval_time: 4m
        alertname: WattshedLimitsIgnored
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations:
              summary: "Hosts that do not confirm their power limits: 2"
              description: Their cards count at the most they may have. `wattshed facility` names them.
      - eval_time: 4m
        alertname: WattshedWindowNotEmpty
        exp_alerts:
          - exp_labels: {job: a, domain: "rack:r1", severity: critical}
            exp_annotations:
              summary: The window of rack:r1 is open, and work still runs there
              description: Do not power it off yet. `wattshed facility` shows what is left, and why.

  - name: meters that stay stale fire
    interval: 1m
    input_series:
      - {series: 'wattshed_meters{job="a",state="fresh"}', values: 9+0x10}
      - {series: 'wattshed_meters{job="a",state="stale"}', values: 0 1 0 2+0x7}
    alert_rule_test:
      - {eval_time: 7m, alertname: WattshedMeterStale}
      - eval_time: 8m
        alertname: WattshedMeterStale
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations:
              summary: "Stale meters: 2"
              description: Load above the plan may go unseen. `wattshed meters` shows which, and why.

  - name: a blocked drain fires, and a slow one does not
    interval: 1m
    input_series:
      - {series: 'wattshed_domain_drain_blocked{job="a",domain="rack:r1"}', values: 1+0x10}
      - {series: 'wattshed_domain_drain_blocked{job="a",domain="rack:r2"}', values: 0+0x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: WattshedDrainBlocked}
      - eval_time: 10m
        alertname: WattshedDrainBlocked
        exp_alerts:
          - exp_labels: {job: a, domain: "rack:r1", severity: warning}
            exp_annotations:
              summary: The drain of rack:r1 is blocked
              description: A replica has nowhere to go. `wattshed facility` shows which, and why.

  - name: a victim that does not stop fires, and one that saves its work first does not
    interval: 1m
    input_series:
      - {series: 'wattshed_longest_preemption_seconds{job="a"}', values: 0+60x11}
    alert_rule_test:
      - {eval_time: 10m, alertname: WattshedVictimNotStopping}
      - eval_time: 11m
        alertname: WattshedVictimNotStopping
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations:
              summary: A preempted workload has not stopped for ten minutes
              description: It keeps its cards, and others are preempted instead. See `wattshed workloads`.

  - name: each cell with no working leader fires, and one that failed over does not
    interval: 1m
    input_series:
      - {series: 'wattshed_leader{job="failed-over",instance="1"}', values: 1 stale}
      - {series: 'wattshed_ready{job="failed-over",instance="1"}', values: 1 stale}
      - {series: 'wattshed_leader{job="failed-over",instance="2"}', values: 0 0 1+0x8}
      - {series: 'wattshed_ready{job="failed-over",instance="2"}', values: 1+0x10}
      - {series: 'wattshed_leader{job="stalled",instance="1"}', values: 1+0x10}
      - {series: 'wattshed_ready{job="stalled",instance="1"}', values: 1 0+0x9}
      - {series: 'wattshed_leader{job="gone",instance="1"}', values: 1 stale}
      - {series: 'wattshed_ready{job="gone",instance="1"}', values: 1 stale}
    alert_rule_test:
      - {eval_time: 1m, alertname: WattshedNoLeader}
      - eval_time: 10m
        alertname: WattshedNoLeader
        exp_alerts:
          - exp_labels: {job: gone, severity: critical}
            exp_annotations: &no_leader
              summary: No allocator is deciding
              description: Nothing can be placed or moved. Check the allocators' logs, and JetStream.
          - {exp_labels: {job: stalled, severity: critical}, exp_annotations: *no_leader}

  - name: it fires where no allocator was ever scraped
    interval: 1m
    input_series:
      - {series: 'wattshed_ready{job="a"}', values: 1+0x2}
    alert_rule_test:
      - eval_time: 2m
        alertname: WattshedNoLeader
        exp_alerts:
          - {exp_labels: {severity: critical}, exp_annotations: *no_leader}

  - name: a store that fills is told of early, and a ledger that is mended at once is not
    interval: 1m
    input_series:
      - {series: 'wattshed_store_filling{job="a"}', values: 0 1+0x5}
      - {series: 'wattshed_store_full{job="a"}', values: 0 0 0 0 1 1}
      - {series: 'wattshed_ledger_damaged{job="a"}', values: 0 1 0 1 1 1}
    alert_rule_test:
      - {eval_time: 3m, alertname: WattshedStoreFull}
      - {eval_time: 3m, alertname: WattshedLedgerDamaged}
      - eval_time: 3m
        alertname: WattshedStoreFilling
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations:
              summary: JetStream is near a storage limit
              description: Placements stop before it is full. `wattshed facility` says which limit.
      - eval_time: 5m
        alertname: WattshedStoreFull
        exp_alerts:
          - exp_labels: {job: a, severity: critical}
            exp_annotations:
              summary: Nothing new is placed, for want of storage
              description: Listings, holds and releases still work. `wattshed facility` says why.
      - eval_time: 5m
        alertname: WattshedLedgerDamaged
        exp_alerts:
          - exp_labels: {job: a, severity: critical}
            exp_annotations:
              summary: The stored ledger would not replay, and the leader has not mended it
              description: Keep the allocators running, as they hold the only whole copy. See their logs.

  - name: history fires once much of it has waited for long, and not for what a busy leader has in hand
    interval: 1m
    input_series:
      - {series: 'wattshed_history_waiting_bytes{job="a",lane="main"}', values: 2097152x5 0}
      - {series: 'wattshed_history_waiting_bytes{job="a",lane="refusals"}', values: 200000x6}
    alert_rule_test:
      - {eval_time: 4m, alertname: WattshedHistoryWaiting}
      - eval_time: 5m
        alertname: WattshedHistoryWaiting
        exp_alerts:
          - exp_labels: {job: a, lane: main, severity: warning}
            exp_annotations:
              summary: 2MiB of history (main) waits to be stored
              description: Nothing is lost yet. The leader's log says why its stream does not take it.
      - {eval_time: 6m, alertname: WattshedHistoryWaiting}

  - name: a gap fires for an hour, also where it came before a leader's first scrape
    interval: 1m
    input_series:
      - {series: 'wattshed_history_gaps_total{job="a",instance="1",lane="main"}', values: 0x69 1x130}
      - {series: 'wattshed_history_gaps_total{job="a",instance="1",lane="refusals"}', values: 0x200}
      - {series: 'wattshed_history_gaps_total{job="b",instance="2",lane="refusals"}', values: _x70 1x130}
    alert_rule_test:
      - {eval_time: 69m, alertname: WattshedHistoryGap}
      - eval_time: 70m
        alertname: WattshedHistoryGap
        exp_alerts: &gaps
          - exp_labels: {job: a, lane: main, severity: warning}
            exp_annotations:
              summary: Some history (main) was given up in the last hour
              description: Placing goes on. `wattshed history --kind gap` says when, and why.
          - exp_labels: {job: b, lane: refusals, severity: warning}
            exp_annotations:
              summary: Some history (refusals) was given up in the last hour
              description: Placing goes on. `wattshed history --kind gap` says when, and why.
      - {eval_time: 125m, alertname: WattshedHistoryGap, exp_alerts: *gaps}
      - {eval_time: 131m, alertname: WattshedHistoryGap}

  - name: an index that stays behind or cannot work fires, and one that is rebuilt in time does not
    interval: 1m
    input_series:
      - {series: 'wattshed_history_behind{job="behind",instance="1"}', values: 5000+10x30}
      - {series: 'wattshed_history_behind{job="failing",instance="1"}', values: 0x30}
      - {series: 'wattshed_ready{job="failing",instance="1"}', values: 0x30}
      - {series: 'wattshed_history_behind{job="rebuilt",instance="1"}', values: 20000-1000x19 3x10}
      - {series: 'wattshed_ready{job="rebuilt",instance="1"}', values: 0x19 1x10}
      - {series: 'wattshed_ready{job="rebuilt",instance="an allocator"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 29m, alertname: WattshedHistoryBehind}
      - eval_time: 30m
        alertname: WattshedHistoryBehind
        exp_alerts:
          - exp_labels: {job: behind, severity: warning}
            exp_annotations: &behind
              summary: The history's index is not keeping up
              description: History and usage may get no answer. Check the history service's log and disk.
          - {exp_labels: {job: failing, severity: warning}, exp_annotations: *behind}
