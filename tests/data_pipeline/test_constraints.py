from typing import Annotated

import pytest
from pydantic import Field, TypeAdapter, ValidationError

from data_pipeline.constraints import Constraint


@pytest.mark.parametrize(
    ("kind", "arguments", "value", "expected"),
    [
        (int, {"ge": 8}, "8", 8),
        (int, {"ge": 8}, 7, "Input should be greater than or equal to 8"),
        (str | None, {"coerce_numbers_to_str": True}, 1, "1"),
        (str | None, {"coerce_numbers_to_str": True}, None, None),
    ],
)
def test_a_constraint_checks_a_setting_as_a_field_does(kind, arguments, value, expected):
    def outcome(metadata):
        try:
            return TypeAdapter(Annotated[kind, metadata]).validate_python(value)
        except ValidationError as error:
            return error.errors()[0]["msg"]

    assert outcome(Constraint(**arguments)) == outcome(Field(**arguments)) == expected
