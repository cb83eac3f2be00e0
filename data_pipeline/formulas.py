r"""Turns a page's formulas into LaTeX between dollar signs, in place, so that an extractor keeps them.

<script type="math/tex">x^2</script>               ->  $x^2$
<math><mfrac><mi>a</mi><mi>b</mi></mfrac></math>   ->  $\frac{a}{b}$
<img class="latex" alt="x + y">                    ->  $x + y$
"""

from typing import Any

from data_pipeline.text_guards import remove_guards

# CSS selectors. Each wrapper shows one formula several times over: as glyphs, as MathML, as a picture.
WRAPPERS = ".katex, .mwe-math-element, mjx-container"
MATHJAX_2 = ".MathJax_Preview, span.MathJax, .MathJax_CHTML, .MathJax_SVG"
SCRIPTS = 'script[type^="math/tex"]'
PICTURES = 'img.latex, img.tex, img[class*="mwe-math"], img[src*="codecogs.com"], img[src*="latex.php"]'
# MathML elements with a fixed number of children -> LaTeX, as a format string that takes the children.
TEMPLATES = {
    "mfrac": r"\frac{{{}}}{{{}}}",
    "mroot": r"\sqrt[{1}]{{{0}}}",
    **dict.fromkeys(("msup", "mover"), "{{{}}}^{{{}}}"),
    **dict.fromkeys(("msub", "munder"), "{{{}}}_{{{}}}"),
    **dict.fromkeys(("msubsup", "munderover"), "{{{}}}_{{{}}}^{{{}}}"),
}
# MathML elements with any number of children -> the LaTeX before, between and after them.
LISTS = {
    "msqrt": (r"\sqrt{", " ", "}"),
    "mtable": (r"\begin{matrix} ", r" \\ ", r" \end{matrix}"),
    "mtr": ("", " & ", ""),
}
INVISIBLE_OPERATORS = "\u2061\u2062\u2063\u2064"
LATEX_SYNTAX = "{}%&#$_"
ESCAPES = str.maketrans(dict.fromkeys(INVISIBLE_OPERATORS, "") | {symbol: f"\\{symbol}" for symbol in LATEX_SYNTAX})


def rewrite_formulas(tree: Any) -> None:
    """Replace each formula in `tree`, a resiliparse HTMLTree, by its LaTeX."""
    find_all = tree.document.query_selector_all
    if tree.document.query_selector(SCRIPTS):
        # The scripts hold the source of all that MathJax drew.
        for node in list(find_all(MATHJAX_2)):
            node.parent.remove_child(node)
    # Wrappers go first, so that the copies of a formula inside one go with it.
    for selector in (f"{WRAPPERS}, {MATHJAX_2}", f"{SCRIPTS}, math, {PICTURES}"):
        for node in list(find_all(selector)):
            _replace_by_latex(tree, node)


def _replace_by_latex(tree: Any, node: Any) -> None:
    """Replace a formula or its wrapper. It stays as it is if no LaTeX can be had from it."""
    is_source = node.tag in ("script", "math", "img")
    source = node if is_source else node.query_selector("math") or node.query_selector("img")
    if not source:
        return
    latex = " ".join(remove_guards(_latex(source)).split())
    if not latex:
        return
    is_block = source.getattr("display") == "block" or "mode=display" in source.getattr("type", "")
    replacement = tree.create_element("p" if is_block else "span")
    replacement.append_child(tree.create_text_node(f"$${latex}$$" if is_block else f"${latex}$"))
    node.parent.replace_child(replacement, node)


def _latex(source: Any) -> str:
    """The LaTeX of an <img>, <script> or <math>: the author's where the page has it, else translated from MathML."""
    if source.tag == "img":
        return source.getattr("alt", "").strip("$")
    if source.tag == "script":
        return source.text.strip().removeprefix("% <![CDATA[").removesuffix("%]]>")
    annotation = source.query_selector('annotation[encoding*="tex" i]:not([encoding*="text" i])')
    if annotation:
        return annotation.text
    return source.getattr("alttext") or _from_mathml(source)


def _from_mathml(node: Any) -> str:
    children = [child for child in node.child_nodes if child.tag and not child.tag.startswith(("#", "annotation"))]
    if not children:
        text = remove_guards(node.text).strip().translate(ESCAPES)
        return rf"\text{{{text}}}" if node.tag == "mtext" else text

    parts = [_from_mathml(child) for child in children]
    if node.tag in TEMPLATES:
        return TEMPLATES[node.tag].format(*parts, "", "")  # The blanks stand in for children that a page left out.
    if node.tag == "mfenced":
        before = node.getattr("open", "(").translate(ESCAPES)
        between = ", "
        after = node.getattr("close", ")").translate(ESCAPES)
    else:
        before, between, after = LISTS.get(node.tag, ("", " ", ""))
    return before + between.join(parts) + after
