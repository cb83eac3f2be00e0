"""Limits on a function's settings, which are checked when a rule names the function."""

from typing import Annotated, Any


class Constraint:
    """Stands for pydantic's `Field` in an annotation, as in `window: Annotated[int, Constraint(ge=2)]`.

    Only the command checks settings. With `Field` itself, each worker would spend a tenth of a second on importing it.
    """

    def __init__(self, **field_arguments: Any) -> None:
        self.field_arguments = field_arguments

    def __get_pydantic_core_schema__(self, annotated_type: Any, handler: Any) -> Any:
        from pydantic import Field

        return handler.generate_schema(Annotated[annotated_type, Field(**self.field_arguments)])
