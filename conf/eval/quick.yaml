# A few items of each task, from a source that needs no data set hub.
defaults:
  - paper
  - _self_

data: packaged
limit: 50
pool_subjects: true
