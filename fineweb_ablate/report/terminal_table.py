"""A table in the terminal. One of figures fits 100 columns, so that it can be pasted anywhere.

Its titles wrap first. If it is still too wide, it goes on below, and each part repeats the first column. No figure is
ever folded or cut.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType
from rich.text import Text

VERDICT_STYLES = {"keep": "bold green", "drop": "bold red", "too_costly": "bold yellow"}
MOST_COLUMNS = 100
SPACE_BETWEEN_COLUMNS = 2
# A longer cell of text is a sentence, a path or a sweep's name, and may be folded.
LONGEST_UNFOLDED_TEXT = 50
NARROWEST_SENTENCES = 25


@dataclass(frozen=True)
class TerminalTable:
    titles: list[str]
    # For each column, whether it has figures, which are aligned on the right.
    has_figures: list[bool]
    rows: list[list[str]]
    # Whether its last column wraps, so that it too fits 100 columns. Not for paths or commands, which users copy.
    wraps: bool = False

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        columns = range(len(self.titles))
        if not self.wraps and any(map(self._is_prose, columns[1:])):
            # Sentences and paths get all the room that there is.
            yield from ("", self._part(columns, [None] * len(columns)))
        else:
            room = min(options.max_width, MOST_COLUMNS)
            for part in self._parts_within(room):
                yield from ("", self._part(part, self._widths(part, room)))
        yield ""

    def _is_prose(self, column: int) -> bool:
        return not self.has_figures[column] and self._widest_cell(column) > LONGEST_UNFOLDED_TEXT

    def _widest_cell(self, column: int) -> int:
        return max((cell_len(line) for row in self.rows for line in row[column].splitlines()), default=0)

    def _least_width(self, column: int) -> int:
        """With its title wrapped after every word."""
        width = max(1, self._widest_cell(column), *map(cell_len, self.titles[column].split()))
        if self.wraps and column == len(self.titles) - 1:
            return min(width, NARROWEST_SENTENCES)
        return min(width, LONGEST_UNFOLDED_TEXT)

    def _parts_within(self, room: int) -> list[list[int]]:
        """The columns of each part."""
        parts = [[0]]
        for column in range(1, len(self.titles)):
            fits = _total([self._least_width(other) for other in (*parts[-1], column)]) <= room
            if not fits and len(parts[-1]) > 1:
                parts.append([0])
            parts[-1].append(column)
        return parts

    def _widths(self, part: Sequence[int], room: int) -> list[int]:
        """Shares the spare room among the columns that would otherwise wrap, the nearest to whole first."""
        widths = [self._least_width(column) for column in part]
        whole_widths = [max(self._widest_cell(column), cell_len(self.titles[column])) for column in part]
        lacking = [max(0, whole - width) for whole, width in zip(whole_widths, widths, strict=True)]
        for served, position in enumerate(sorted(range(len(part)), key=lacking.__getitem__)):
            fair_share = max(0, room - _total(widths)) // (len(part) - served)
            widths[position] += min(lacking[position], fair_share)
        # In a very narrow terminal the names give way, and never the figures.
        widths[0] = max(1, widths[0] - max(0, _total(widths) - room))
        return widths

    def _part(self, columns: Sequence[int], widths: Sequence[int | None]) -> rich.table.Table:
        table = rich.table.Table(box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False, show_edge=False)
        for column, width in zip(columns, widths, strict=True):
            title = Text(self.titles[column])
            table.add_column(
                title, justify="right" if self.has_figures[column] else "left", overflow="fold", width=width
            )
        for row in self.rows:
            table.add_row(*(_styled(row[column], self.titles[column]) for column in columns))
        return table


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + SPACE_BETWEEN_COLUMNS * (len(widths) - 1)


def _styled(cell: str, column_title: str) -> Text:
    return Text(cell, style=VERDICT_STYLES.get(cell, "") if "verdict" in column_title else "")
