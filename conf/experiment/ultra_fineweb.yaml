# @package _global_
# Does Ultra-FineWeb's classifier help? It is verified by annealing, as in its paper.
defaults:
  - override /eval: by_scale

anneal: {enabled: true, candidate_share: 0.3}
experiment:
  baseline: fineweb
  variants:
    fineweb:
    ultra_fineweb:
