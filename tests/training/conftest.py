from itertools import count

import pytest
from ranks import small_run, train_here


@pytest.fixture
def new_run(tmp_path, small_tokenizer):
    """Makes untrained runs, each in a folder to itself. It takes `small_run`'s options."""
    numbers = count()

    def make(*arguments, **options):
        return small_run(tmp_path / str(next(numbers)), small_tokenizer, *arguments, **options)

    return make


@pytest.fixture(scope="session")
def reference(tmp_path_factory, small_tokenizer):
    """A finished, unbroken run on one rank. Tests must not change it."""
    run = small_run(tmp_path_factory.mktemp("reference"), small_tokenizer)
    assert train_here(run) == ""
    return run
