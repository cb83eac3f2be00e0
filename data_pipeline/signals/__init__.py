"""Functions that measure a document. Each returns a named tuple with one field a signal."""
