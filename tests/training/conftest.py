from itertools import count

import pytest
from ranks import small_run, train_on


@pytest.fixture
def new_run(tmp_path, small_tokenizer):
    numbers = count()
    return lambda *arguments, **options: small_run(
        tmp_path / str(next(numbers)), small_tokenizer, *arguments, **options
    )


@pytest.fixture(scope="session")
def alone(tmp_path_factory, small_tokenizer):
    """A finished run of one process. Tests must not change it."""
    run = small_run(tmp_path_factory.mktemp("alone"), small_tokenizer)
    assert train_on(run) == ""
    return run
