# @package _global_
# The defaults of a new experiment.
defaults:
  - override /scale: screen
