"""Functions that rewrite a document. Each returns a named tuple: the new `text`, then any signals."""
