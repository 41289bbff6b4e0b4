# One rack under power control. Its feed carries 15 kW, and its cards in full would draw 19.5 kW.
#
#   wattshed up --cluster examples/controlled.yaml

nodes:
  - &server
    name: n1
    labels: {rack: r1}
    cpus: 96
    memory: 1TiB
    base_watts: 900
    # A real host gives the range when its file has `set-limits = true` under [power].
    gpus: {count: 8, model: H100, memory: 80GiB, limit_watts: 700, limit_range_watts: [200, 700]}
  - {<<: *server, name: n2}
  - {<<: *server, name: n3}

facility:
  min_limit: 0.4           # a busy card keeps at least 280 W
  budgets:
    "rack:r1": {cap_watts: 15kW, control: true}
