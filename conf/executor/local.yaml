name: local
workers: null  # one for each core
threads: 1
device: auto
gpus: 1  # for each run, over all its nodes
nodes: 1
launcher: [srun, "--nodes=${executor.nodes}", "--ntasks=${executor.nodes}", --cpu-bind=none, --kill-on-bad-exit]
