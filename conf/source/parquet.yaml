format: parquet
path: null
text_column: text
max_bad_share: 0.01
