"""From crawl files to token streams. Functions here take paths and settings, and know nothing of the store."""


class DataError(Exception):
    """The input or a setting cannot be used. The message names the cause."""
