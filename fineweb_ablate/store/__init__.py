"""The store: entries, their keys, and the records of the experiments that use them."""
