# `min` is the share of documents removed.
random_removal: {signal: random, min: 0.1, args: {seed: 0}}
one_snapshot: {signal: in_snapshot, min: 1, args: {snapshot: CC-MAIN-2013-48}}
