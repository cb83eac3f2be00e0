# @package _global_
# The defaults of a new experiment.
defaults:
  - override /scale: screen

anneal: {candidate_share: 1.0, share_of_steps: 0.25, keep_optimizer: true, to_zero: true}
