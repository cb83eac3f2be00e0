"""The order of the work and its checks, written once for every executor. `order` is the place to start."""
