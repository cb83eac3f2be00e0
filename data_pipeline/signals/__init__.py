"""Functions that measure a document. Each returns a named tuple, and each field of it is one signal.

    >>> line_length("one two three four\\n\\nfive")
    LineLength(line_length=11.0, words_per_line=2.5, few_word_lines=0.5)

A rule names a signal by its field, as in `{signal: words_per_line, min: 3}`. `operations.py` lists the functions.
"""
