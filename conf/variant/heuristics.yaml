# The four rule sets, as datatrove 0.10 applies them.
steps: [gopher_repetition, gopher_quality, c4, fineweb_rules]
