# @package _global_
# The defaults of commit 6d05723. An experiment that began with them goes on with them.
defaults:
  - override /scale: tiny
