"""Splits a chunk, which is a string with no white space, into the words that spaCy's English tokenizer finds in it.

    >>> EnglishSplitter(load_rules()).split('("well-known")')
    ['(', '"', 'well', '-', 'known', '"', ')']

It applies spaCy's own rules in spaCy's order, and is several times faster because it seldom has to try their long
regular expressions. The tests compare the two.
"""

import re
import string
from collections.abc import Sequence
from functools import lru_cache

from data_pipeline.english_rules import EnglishRules

# These marks are a suffix after any word, but a full stop only after some characters.
MARKS_AFTER_ANY_WORD = frozenset(',;:!?)"”')
BEFORE_FULL_STOP = frozenset(string.ascii_lowercase + string.digits)
# A suffix that ends in a letter is 's, or a unit after a number.
BEFORE_LETTER_SUFFIX = re.compile("[0-9'\u2019]")
# No infix starts with one, and saying so first spares most positions the long expression.
NOT_AT_LETTER_OR_DIGIT = "(?=[^A-Za-z0-9])"
# With the characters that it must follow. Only a row of full stops is longer.
LONGEST_SUFFIX = 6
ENDINGS_REMEMBERED = 2**14


class EnglishSplitter:
    def __init__(self, rules: EnglishRules) -> None:
        self.exceptions = rules.exceptions
        self._match_prefix = re.compile(rules.prefix).match
        self._search_suffix = re.compile(rules.suffix).search
        self._find_infixes = re.compile(f"{NOT_AT_LETTER_OR_DIGIT}(?:{rules.infix})").finditer
        self._match_url = re.compile(rules.url).match
        self._suffix_length_of_ending = lru_cache(ENDINGS_REMEMBERED)(self._search_suffix_length)
        # The runs of words that spell an exception, and how they start.
        self._cut_exceptions = {tuple(words) for words in rules.cut_exceptions.values()}
        self._first_two_words = {words[:2] for words in self._cut_exceptions}
        self._uncut_exceptions = {words[0] for words in self._cut_exceptions if len(words) == 1}
        self._most_words = max(map(len, self._cut_exceptions))

    def split(self, chunk: str) -> list[str]:
        prefixes, stem, suffixes = self._strip_affixes(chunk)
        words = [*prefixes, *self._split_stem(stem), *reversed(suffixes)]
        pairs = zip(words, words[1:], strict=False)  # noqa: RUF007 (pairwise is slower on so few)
        if self._first_two_words.isdisjoint(pairs) and self._uncut_exceptions.isdisjoint(words):
            return words
        return self._restore_exceptions(words)

    def _strip_affixes(self, stem: str) -> tuple[list[str], str, list[str]]:
        """Take a prefix and a suffix off at a time, until there is none or what is left is an exception."""
        prefixes: list[str] = []
        suffixes: list[str] = []
        exceptions = self.exceptions
        while not (stem.isalpha() or stem in exceptions or not stem):
            start = self._prefix_length(stem)
            if start and stem[start:] in exceptions:
                return [*prefixes, stem[:start]], stem[start:], suffixes
            stop = len(stem) - self._suffix_length(stem[start:])
            if stop < len(stem):
                suffixes.append(stem[stop:])
                if stem[:stop] in exceptions:
                    return prefixes, stem[:stop], suffixes
            elif not start:
                break
            if start:
                prefixes.append(stem[:start])
            stem = stem[start:stop]
        return prefixes, stem, suffixes

    def _prefix_length(self, text: str) -> int:
        # Only a currency, such as US$, starts with a letter.
        if text[0].isalnum() and "$" not in text:
            return 0
        prefix = self._match_prefix(text)
        return prefix.end() if prefix else 0

    def _suffix_length(self, text: str) -> int:
        last = text[-1:]
        if last in MARKS_AFTER_ANY_WORD or (last == "." and text[-2:-1] in BEFORE_FULL_STOP):
            return 1
        if text.endswith(".."):
            return len(text) - len(text.rstrip("."))
        ending = text[-LONGEST_SUFFIX:]
        if last.isdecimal() or (last.isalpha() and not BEFORE_LETTER_SUFFIX.search(ending)):
            return 0
        return self._suffix_length_of_ending(ending)

    def _search_suffix_length(self, text: str) -> int:
        suffix = self._search_suffix(text)
        return len(suffix[0]) if suffix else 0

    def _split_stem(self, stem: str) -> Sequence[str]:
        """The words of what the affixes have left: an exception's, a whole URL, or the parts around any infixes."""
        if stem in self.exceptions:
            return self.exceptions[stem]
        if stem.isalnum():
            return (stem,)
        cuts = [cut for infix in self._find_infixes(stem) if infix.start() for cut in infix.span()]
        if cuts and "." in stem and self._match_url(stem):
            return (stem,)
        return [stem[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(stem)], strict=True) if start < stop]

    def _restore_exceptions(self, words: list[str]) -> list[str]:
        """Where a run of words spells an exception, such as ":" and ")", put that exception's own words instead."""
        runs = [
            range(start, start + length)
            for length in range(min(self._most_words, len(words)), 0, -1)
            for start in range(len(words) - length + 1)
            if tuple(words[start : start + length]) in self._cut_exceptions
        ]
        # The longest and then the first wins. A run that has lost still blocks those that start or end in it.
        taken: set[int] = set()
        winners = []
        for run in runs:
            if run[0] not in taken and run[-1] not in taken:
                winners.append(run)
            taken.update(run)
        for run in sorted(winners, key=min, reverse=True):
            words[run.start : run.stop] = self.exceptions["".join(words[run.start : run.stop])]
        return words
