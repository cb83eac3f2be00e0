# The paper's base filtering.
steps: [url_filter, language, gopher_repetition, gopher_quality]
