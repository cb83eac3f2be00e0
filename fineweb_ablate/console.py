"""Where progress is shown: standard error, so that standard output holds only the answer."""

import sys

SECONDS_BETWEEN_LOG_LINES = 20


class PlainConsole:
    """Needs no rich, which every worker would have to import. Lines still appear above any live progress bars."""

    def print(self, text: str) -> None:
        # One write, so that the lines of several processes do not mix.
        sys.stderr.write(f"{text}\n")


console = PlainConsole()
