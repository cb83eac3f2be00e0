# @package _global_
defaults:
  - override /eval: demo

experiment:
  baseline: raw
  seeds: [1, 2, 3]
  variants:
    raw:
    whole_page: {extractor: whole_page}
    base:
    fineweb:
