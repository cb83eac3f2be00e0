"""Where progress is shown: standard error, so that standard output holds only the answer."""

from rich.console import Console

SECONDS_BETWEEN_LOG_LINES = 20

console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
