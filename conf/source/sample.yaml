# A simulated crawl, built at first use.
format: sample
