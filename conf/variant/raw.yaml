# Extraction only.
steps: []
