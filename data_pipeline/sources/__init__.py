"""Where documents come from: finding input files, fetching them, and reading each into records.

files.py, remote.py, listings.py   Which files a path, a URL, a snapshot or a hub data set names
hub.py, waiting.py                 How to stay within a server's limits, and how long to wait for one that refuses
left_out.py                        Which of a folder's files are not input, and why
warc.py, jsonl.py, parquet.py      A reader for each format
compression.py, warc_records.py    From stored bytes to content, and from that to a WARC file's records
records.py, rows.py                What the readers yield, and how a row's columns become that
sample*.py                         The simulated crawl
"""
