"""What the HTML pages share."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined

from fineweb_ablate.report import words
from fineweb_ablate.text import counted

TEMPLATES = Environment(loader=PackageLoader("fineweb_ablate", "."), autoescape=True, undefined=StrictUndefined)
TEMPLATES.globals["words"] = words
TEMPLATES.globals["counted"] = counted


def file_stem(*parts: str | None) -> str:
    """A name for a report's files, from those parts that are given, with only safe characters."""
    return re.sub(r"[^\w.-]", "_", "-".join(filter(None, parts)))
