# A day of jobs for teams.yaml. Each is a workload, with the time after the start at which it is
# submitted, and the time that it really runs.
#
#   wattshed simulate --cluster examples/teams.yaml -f examples/jobs.yaml --plot day.png

- {name: sweep-1, submit: 0, runs: 6h, time_limit: 8h, gpus: 8, team: research, preemptible: true}
- {name: sweep-2, submit: 0, runs: 7h, time_limit: 8h, gpus: 8, team: research, preemptible: true}
- {name: sweep-3, submit: 0, runs: 5h, time_limit: 8h, gpus: 8, team: research, preemptible: true}
- {name: sweep-4, submit: 0, runs: 9h, time_limit: 8h, gpus: 8, team: research, preemptible: true}
- {name: chat, submit: 30m, runs: 20h, replicas: 2, gpus: 2, team: inference, priority: 50}
- {name: pretrain, submit: 2h, runs: 10h, time_limit: 12h, shards: 2, gpus: 8, team: training}
- {name: evaluate, submit: 3h, runs: 40m, time_limit: 1h, gpus: 2, team: research}
- {name: notebook, submit: 4h, runs: 3h, time_limit: 4h, gpus: 0.5, team: research}
- {name: finetune, submit: 6h, runs: 4h, time_limit: 6h, gpus: 8, team: training}
- {name: batch, submit: 13h, runs: 2h, time_limit: 3h, gpus: 4, team: inference}
- {name: frontier, submit: 14h, runs: 8h, time_limit: 12h, shards: 5, gpus: 8}
