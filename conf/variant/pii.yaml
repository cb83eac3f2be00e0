steps: [pii]
