# A simulated crawl, built at first use.
format: sample
screen_language: null
screen_below: 0.02
