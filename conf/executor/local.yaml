name: local
workers: null  # one for each core
threads: 1
device: auto
