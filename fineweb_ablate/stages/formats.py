"""The names of the files that several stages write or read. docs/store.md says what each holds."""

ROWS = "rows.parquet"
TOKEN_FILE = "tokens.bin"
VALUES_FILE = "values.npy"


def shard_file(shard: int) -> str:
    """In an entry that serves all shards."""
    return f"shard-{shard}.parquet"
