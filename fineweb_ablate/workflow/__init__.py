"""The order of the work and its checks, written once for every executor."""
