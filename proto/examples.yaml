# Examples of each message. `make proto` copies them into asyncapi.yaml.

# Controllers

Workload:
  - {name: llama, replicas: 2, gpus: 4, cpus: 16, memory: 128GiB, gpu_models: [H100], owner: serving}
  - {name: notebook, gpu_shares: 0.25, lease: 10m, request_id: 5f0c2a9e}
  - name: train
    groups: [{name: launcher, cpus: 4}, {name: workers, shards: 2, gpus: 8}]
    move: shard
  - {name: sweep, gpus: 8, queue: true, team: research, priority: -1, time_limit: 4h, preemptible: true}
Update:
  - {name: llama, gpus: 2, cpus: 16, memory: 128GiB, max_moving: 2, request_id: 9d41b7c0}
Adoption:
  - {name: legacy, node: n9, gpus: [cuda0, {id: cuda1, share: 0.5}], watts: 900}
Scale:
  - {name: llama, replicas: 3}
ReplicaRef:
  - {name: llama}
  - {name: llama, uid: 7c1e04b9a2d35f68e0aa, replica: 7c1e04b9a2d3-0}
Ready:
  - {name: llama}
  - {name: llama, replica: 7c1e04b9a2d3-0, brief: true}
Replace:
  - {name: llama, request_id: 61aa03e5}
Stopped:
  - {name: llama}
WorkloadRef:
  - {name: llama}
WorkloadListing:
  - {owner: serving, limit: 100}
QueueListing:
  - {}
  - {team: research, limit: 100}
Listing:
  - {}
  - {after: "rack:r1", limit: 100}
Decision:
  - &placed
    workload: notebook
    uid: 7c1e04b9a2d35f68e0aa
    accepted: true
    trace_id: 0af7651916cd43dd8448eb211c80319c
    replicas:
      - id: 7c1e04b9a2d3-0
        state: placed
        replaces: null
        shards:
          - rank: 0
            node: n1
            agent: n1
            gpus: [{id: cuda0, share: "0.25", model: H100, vendor: nvidia, memory_bytes: 21474836480}]
            env: {CUDA_VISIBLE_DEVICES: cuda0}
    rejections:
      - {reason: held, domain: "rack:r2", nodes: 3, message: "rack r2 is held: cooling"}
  - workload: train
    uid: null
    accepted: false
    trace_id: 4bf92f3577b34da6a3ce929d0e0e4736
    rejections:
      - reason: power_cap
        domain: "rack:r1"
        nodes: 3
        message: >-
          rack r1 would draw 13.9 kW, over its 13.5 kW limit (cap 15.0 kW less 10%):
          8.3 kW planned, 5.6 kW for this shard
  - workload: sweep
    uid: 3b9d5e0c71f2a4d68c05
    accepted: false
    waiting: {position: 3, since: "2030-01-31T21:40:00Z", expected_start: "2030-01-31T23:00:00Z"}
    rejections:
      - {reason: gpu, domain: null, nodes: 9, message: needs 8 empty cards; n1 has 4}
DecisionPage:
  - {items: [*placed], next: null}
Released:
  - {workload: llama, released: true}
ErrorReply:
  - error: {code: overloaded, message: the allocator is overloaded; try again, retry: true}

# Agents

Inventory:
  - node: gpu1
    labels: {rack: r1, pdu: "r1a,r1b"}
    agents:
      - id: gpu1
        cpus: 32
        memory_bytes: 274877906944
        gpus: [{id: GPU-5e1f, model: NVIDIA L4, memory_bytes: 25769803776, limit_watts: 72}]
  - node: gpu2
    agents: [{id: gpu2, gpus: [{id: GPU-0, limit_watts: 300, limit_range_watts: [100, 300]}]}]
Limits:
  - {node: gpu2, revision: 17, limits: {GPU-0: 180}}
CardReport:
  - {node: gpu2, revision: 17, cards: [{id: GPU-0, limit_watts: 180, watts: 176.5}]}
Presence:
  - {front_end: slurm, id: 5f2c9a1e, leading: true, clock: 1234.5}
RollCall:
  - {}
Reading:
  - {node: n1, watts: 4100, age: 2s}
  - {domain: "pdu:r1a", watts: 6.2kW, meter: snmp}
Draws:
  - draws: [{domain: "node:n1", meter: push, watts: 4100, age_seconds: 2.2}]
Pushed:
  - {counted: true}

# Operators

Facility:
  - margin: 0.1
    on_stale: keep
    budgets: {"rack:r1": {cap_watts: 30kW, other_watts: 500}}
  - teams:
      research: {guarantee: {gpus: 16, watts: 12kW}, limit: {gpus: 48}, weight: 2}
      serving: {guarantee: {gpus: {H100: 8}}, max_priority: 100}
Apply:
  - margin: 0.1
    budgets: {"rack:r1": {cap_watts: 30kW}}
    request_id: 5b0c7d1e
Caps:
  - caps: {"rack:r2": 17.3kW, "pdu:r2a": 11000}
Export:
  - {}
Exported:
  - {revision: 7, facility: {on_stale: keep, budgets: {"rack:r1": {cap_watts: 30kW}}}}
Hold:
  - {domain: "rack:r2", reason: cooling, who: ops, id: cooling-1}
  - {domain: "pdu:r3a", drain: true, from: "2030-05-01T22:00:00Z", until: "2030-05-02T02:00:00Z"}
  - {domain: "pdu:r1b", also: ["pdu:r2b"], feed_out: true}
  - {domain: "rack:r3", drain: true, from: "2030-05-01T22:00:00Z", lead: 30m}
TimedCap:
  - {domain: "rack:r1", watts: 12kW, reason: failed chiller, id: chiller-1}
  - {domain: "rack:r2", percent: 80, from: "2030-05-01T16:00:00Z", until: "2030-05-01T19:00:00Z"}
CapPreview:
  - domain: "rack:r1"
    limit_watts: 10800
    now_watts: 13500
    floor_watts: 11100
    shed_watts: 9700
    minimum_watts: 9700
    over_watts: 0
    victims: [{workload: sweep, replica: 7c1e04b9a2d3-0, priority: -1, watts: 1400}]
HoldRef:
  - {domain: "rack:r2"}
  - {domain: "pdu:r3a", active: true, request_id: 9e41a6f0}
Labels:
  - nodes: {n1: {rack: r1, pdu: "r1a,r1b", pool: inference}}
Confirm:
  - {revision: 1}
Receipt:
  - revision: 7
    confirmed: true
    holds: [{id: cooling-1, domain: "rack:r2", created: "2030-05-01T09:30:00Z", reason: cooling}]
  - revision: 8
    confirmed: true
    changes:
      - {action: removed, kind: budget, name: "rack:r2", before: {cap_watts: 30kW}, after: null}
      - {action: changed, kind: policy, name: on_stale, before: keep, after: ignore}
HoldPreview:
  - domain: "rack:r2"
    nodes: 3
    replicas: 1
    drain:
      state: draining
      remaining: 1
      moves: [{workload: llama, replica: 7c1e04b9a2d3-0, state: replacing, to: [n7]}]
  - domain: "pdu:r1b"
    nodes: 0
    replicas: 0
    feeds: [{domain: "pdu:r1a", counted_watts: 9000, limit_watts: 10800, over: false}]
NodeRef:
  - {node: n9, force: true}
MeterRef:
  - {domain: "node:n1", meter: push}
Taken:
  - {counted: true}
  - counted: true
    doubts: [{position: 0, warning: "the meter on rack:R1 matches no node", counted: true}]
Removed:
  - {removed: true}

# Observers

NodeListing:
  - {domain: "rack:r1"}
NodeStatusPage:
  - items:
      - name: gpu1
        state: ready
        address: null
        labels: {rack: r1}
        agents: [gpu1]
        gpus: [{id: GPU-5e1f, agent: gpu1, model: NVIDIA L4, shares: "1", free: "0.75"}]
        cpus: 32
        free_cpus: 32
        memory_bytes: 274877906944
        free_memory_bytes: 274877906944
        shards: 1
        planned_watts: 472
        excess_watts: 0
    next: gpu1
DomainStatusPage:
  - items:
      - domain: "rack:r1"
        counted_watts: 9000
        planned_watts: 8300
        excess_watts: 700
        limit_watts: 13500
        held: false
TeamStatusPage:
  - items:
      - name: research
        used: {gpus: 24, watts: 16800, gpus_by_model: {H100: 24}}
        guarantee: {gpus: 16, watts: 12kW}
        limit: {gpus: 48}
        weight: 2
        borrowing: true
        waiting: 3
        share: 0.8
        fair_share: 0.5
MeterStatusPage:
  - items: [{domain: "node:n1", meter: push, watts: 4100, age_seconds: 12.5, stale: false}]
Event:
  - &event
    kind: workload.placed
    time: "2030-05-01T09:30:00Z"
    message: notebook is placed
    epoch: 3
    number: 41
    decision: *placed
    trace_id: 0af7651916cd43dd8448eb211c80319c
  - {kind: meter.stale, time: "2030-05-01T09:32:00Z", epoch: 3, number: 42, domain: "node:n1", meter: push}
EventPage:
  - {items: [*event]}
HistoryQuery:
  - {since: "2030-05-01T00:00:00Z", team: research, kinds: [workload.released, facility]}
PastEventPage:
  - items:
      - kind: workload.released
        time: "2030-05-01T11:02:00Z"
        message: notebook is released
        who: night shift
        request: workload.release
        asked: {name: notebook}
        workload: notebook
        team: research
        domains: ["node:n1"]
UsageQuery:
  - {since: "2030-05-01T00:00:00Z", by: domain, level: row}
UsageRowPage:
  - items:
      - {team: research, load: work, gpu_hours: 192, kwh: 120, measured_kwh: 100, planned_kwh: 20}
      - {team: (idle), load: idle, gpu_hours: 0, kwh: 72, measured_kwh: 48, planned_kwh: 24}
PowerQuery:
  - {domain: "rack:r1", since: "2030-05-01T00:00:00Z", points: 24}
PowerHistory:
  - domain: "rack:r1"
    points:
      - start: "2030-05-01T00:00:00Z"
        end: "2030-05-01T01:00:00Z"
        planned_watts: 11200
        peak_planned_watts: 13200
        measured_watts: 10400
        peak_measured_watts: 12900
        limit_watts: 13500
        least_headroom_watts: 300
Diagnose:
  - {service: allocator}
Resume:
  - {}
Resumed:
  - {resumed: true}
CapacityQuery:
  - {workload: {name: train, gpus: 8}}
CapacityReport:
  - {fits: 4}
