# Two racks that three teams share. Each rack has the watts for two of its three servers.
#
#   wattshed simulate --cluster examples/teams.yaml -f examples/jobs.yaml
#   wattshed up --cluster examples/teams.yaml

nodes:
  - &server
    name: n1
    labels: &r1 {rack: r1}
    cpus: 96
    memory: 1TiB
    base_watts: 900
    gpus: {count: 8, model: H100, memory: 80GiB, limit_watts: 700}
  - {<<: *server, name: n2, labels: *r1}
  - {<<: *server, name: n3, labels: *r1}
  - {<<: *server, name: n4, labels: &r2 {rack: r2}}
  - {<<: *server, name: n5, labels: *r2}
  - {<<: *server, name: n6, labels: *r2}

facility:
  budgets:
    "rack:r1": {cap_watts: 17kW}
    "rack:r2": {cap_watts: 17kW}
  teams:
    training:
      guarantee: {gpus: 16, watts: 12kW}   # only preemptible work may go past this
      limit: {gpus: 32}                    # and nothing past this
      weight: 2
    inference:
      guarantee: {gpus: {H100: 8}}
    research:                              # with no guarantee, only its limit binds
      limit: {watts: 18kW}
      max_priority: 10
