# @package _global_
# The defaults of commit 6d05723. An experiment that began with them goes on with them.
defaults:
  - override /scale: tiny

anneal: {candidate_share: 0.3, share_of_steps: 0.1, keep_optimizer: false, to_zero: false}
