import io

from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from fineweb_ablate.report.table import Column, Table
from fineweb_ablate.report.terminal import render, show

WORDS = st.text("abcdefgh_", min_size=1, max_size=14)


@given(
    titles=st.lists(st.lists(WORDS, min_size=1, max_size=5).map(" ".join), min_size=1, max_size=14),
    name=st.text("xyz ", min_size=1, max_size=90),
    terminal_width=st.integers(60, 200),
)
def test_a_table_of_figures_fits_100_columns_and_keeps_every_figure_whole(titles, name, terminal_width):
    figures = [1000.5 + position for position in range(len(titles))]
    table = Table([Column("variant"), *(Column(title, "+.4f") for title in titles)], [[name, *figures]])
    screen = io.StringIO()
    Console(file=screen, width=terminal_width).print(render(table))

    lines = screen.getvalue().splitlines()
    assert max(map(len, lines)) <= min(100, terminal_width)
    assert [word for word in " ".join(lines).split() if word.startswith("+")] == [f"{x:+.4f}" for x in figures]


@given(
    name=st.text("xyz ", min_size=1, max_size=90), words=st.lists(st.text("QW", min_size=1, max_size=20), max_size=60)
)
def test_a_table_that_wraps_fits_100_columns_in_a_file_and_keeps_every_word(name, words):
    table = Table([Column("stage"), Column("state"), Column("cause")], [[name, "failed", " ".join(words)]])
    file = io.StringIO()
    show([render(table, wraps=True)], notes=[], file=file)

    assert max(map(len, file.getvalue().splitlines())) <= 100
    assert [word for word in file.getvalue().split() if word.isupper()] == words
