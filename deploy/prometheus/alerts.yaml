# Alert rules for Wattshed. Scrape every allocator, standbys too, and the history service, and give
# each cell its own job. Rules aggregate by job, so that an alert outlasts a change of leader.

groups:
  - name: wattshed
    rules:
      - alert: WattshedDomainOverLimit
        expr: >-
          max by (job, domain) (wattshed_domain_counted_watts - wattshed_domain_limit_watts) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.domain }} is {{ $value | humanize }}W over its limit"
          description: It takes nothing new, but nothing is evicted. See `wattshed facility`.

      - alert: WattshedTimedCapMissed
        expr: >-
          max by (job, domain) (wattshed_domain_over_watts and wattshed_domain_timed_cap == 1) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.domain }} may draw {{ $value | humanize }}W over its timed cap"
          description: What is left is not preemptible, or has not stopped. Stop some by hand.

      - alert: WattshedLimitsIgnored
        expr: max by (job) (wattshed_limit_hosts{state="ignoring"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Hosts that do not confirm their power limits: {{ $value }}"
          description: Their cards count at the most they may have. `wattshed facility` names them.

      - alert: WattshedWindowNotEmpty
        expr: max by (job, domain) (wattshed_domain_window_replicas) > 0
        labels: {severity: critical}
        annotations:
          summary: "The window of {{ $labels.domain }} is open, and work still runs there"
          description: Do not power it off yet. `wattshed facility` shows what is left, and why.

      - alert: WattshedMeterStale
        expr: max by (job) (wattshed_meters{state="stale"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Stale meters: {{ $value }}"
          description: Load above the plan may go unseen. `wattshed meters` shows which, and why.

      - alert: WattshedDrainBlocked
        expr: max by (job, domain) (wattshed_domain_drain_blocked) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The drain of {{ $labels.domain }} is blocked"
          description: A replica has nowhere to go. `wattshed facility` shows which, and why.

      - alert: WattshedVictimNotStopping
        expr: max by (job) (wattshed_longest_preemption_seconds) > 600
        labels: {severity: warning}
        annotations:
          summary: A preempted workload has not stopped for ten minutes
          description: It keeps its cards, and others are preempted instead. See `wattshed workloads`.

      - alert: WattshedStoreFilling
        expr: max by (job) (wattshed_store_filling) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: JetStream is near a storage limit
          description: Placements stop before it is full. `wattshed facility` says which limit.

      - alert: WattshedStoreFull
        expr: max by (job) (wattshed_store_full) == 1
        labels: {severity: critical}
        annotations:
          summary: Nothing new is placed, for want of storage
          description: Listings, holds and releases still work. `wattshed facility` says why.

      - alert: WattshedLedgerDamaged
        expr: max by (job) (wattshed_ledger_damaged) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The stored ledger would not replay, and the leader has not mended it
          description: Keep the allocators running, as they hold the only whole copy. See their logs.

      - alert: WattshedHistoryWaiting
        # A busy leader always has a little in hand. It gives up at 32 MiB, or 4 MiB of refusals.
        expr: max by (job, lane) (wattshed_history_waiting_bytes) > 1024 * 1024
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize1024 }}B of history ({{ $labels.lane }}) waits to be stored"
          description: Nothing is lost yet. The leader's log says why its stream does not take it.

      - alert: WattshedHistoryGap
        # A new leader counts from 0, and may have had a gap before it is first scraped.
        expr: >-
          max by (job, lane) (
            increase(wattshed_history_gaps_total[1h]) > 0
            or (wattshed_history_gaps_total > 0 unless wattshed_history_gaps_total offset 1h)
          )
        labels: {severity: warning}
        annotations:
          summary: "Some history ({{ $labels.lane }}) was given up in the last hour"
          description: Placing goes on. `wattshed history --kind gap` says when, and why.

      - alert: WattshedHistoryBehind
        # In turn: too far behind to answer; unable to read its streams or to write its index.
        expr: >-
          max by (job) (
            wattshed_history_behind > 1000
            or (wattshed_history_behind and on (job, instance) wattshed_ready == 0)
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The history's index is not keeping up
          description: History and usage may get no answer. Check the history service's log and disk.

      - alert: WattshedNoLeader
        # In turn: no leader that is ready; a cell whose allocators have all gone; none ever seen.
        expr: >-
          max by (job) (wattshed_leader * wattshed_ready) == 0
          or (max by (job) (last_over_time(wattshed_leader[1d])) unless on (job) wattshed_leader)
          or absent_over_time(wattshed_leader[1d])
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No allocator is deciding
          description: Nothing can be placed or moved. Check the allocators' logs, and JetStream.
