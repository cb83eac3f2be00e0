"""Keeps resiliparse's extractors from losing text, by putting a guard character beside it until the text is out.

<i>a</i>&minus;<i>b</i>    would lose its minus sign
<pre>    return x</pre>    would lose its indentation
"""

import re
from html import unescape
from typing import Any

# A control character that no page shows. It is one byte, since resiliparse's rules weigh the lengths of texts.
GUARD = "\x01"
# One or two characters or character references, alone between tags.
SHORT_TEXT = re.compile(r">\s*+((?:&#?\w++;?|[^<\s]){1,2}+)(?=\s*+(?:<|\Z))", re.ASCII)
PRIVATE_USE = re.compile("[\ue000-\uf8ff]")
START_OF_INDENTATION = re.compile(r"^(?=[^\S\n])", re.MULTILINE)


def guard_short_texts(html: str) -> str:
    """Guard the texts that resiliparse's main-content rules would take for icons.

    They are meant to drop a lone private-use character, which an icon font draws. But they compare its three bytes in
    the wrong order, and so drop nearly every text of three bytes that is not ASCII.
    """
    return SHORT_TEXT.sub(_guard_unless_icon, html)


def _guard_unless_icon(match: re.Match[str]) -> str:
    text = unescape(match[1])
    is_at_risk = not text.isascii() and len(text.encode()) == 3 and not PRIVATE_USE.fullmatch(text)
    return match[0] + GUARD if is_at_risk else match[0]


def guard_indentation(tree: Any) -> None:
    """Guard the indentation in each <pre> of a resiliparse HTMLTree, to tell it from the spaces around other lines."""
    from resiliparse.parse.html import NodeType

    for block in tree.document.query_selector_all("pre"):
        for node in list(block):
            if node.type == NodeType.TEXT:
                # With one guard, a no-break space would make a text of three bytes.
                node.text = START_OF_INDENTATION.sub(2 * GUARD, node.text)


def remove_guards(text: str) -> str:
    return text.replace(GUARD, "")
