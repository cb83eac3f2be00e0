# The released FineWeb script.
extends: base
steps: [c4, fineweb_rules, minhash, pii]
