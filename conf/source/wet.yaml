format: wet
path: null
max_bad_share: 0.01
