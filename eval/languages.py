"""lm-eval's tasks for a language: those that score whole answers, as small models need."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

# Patterns for a task's name and file. We look for the files, since lm-eval takes seconds to build its index.
FAMILIES = {
    "arc_{}": "okapi/arc_multilingual/arc_{}.yaml",
    "hellaswag_{}": "okapi/hellaswag_multilingual/hellaswag_{}.yaml",
    "xstorycloze_{}": "xstorycloze/default_{}.yaml",
    "xcopa_{}": "xcopa/default_{}.yaml",
    "multiblimp_{}": "multiblimp/multiblimp_{}.yaml",
}


def language_tasks(codes: Sequence[str]) -> list[str]:
    """The names of the tasks that lm-eval has under any of a language's codes, such as `fr` and `fra`."""
    folder = Path(find_spec("lm_eval").origin).parent / "tasks"  # type: ignore[union-attr, arg-type]
    return [
        name.format(code) for name, file in FAMILIES.items() for code in codes if (folder / file.format(code)).exists()
    ]
