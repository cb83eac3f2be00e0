"""FineWeb2's thresholds for a language that has none, from documents that are known to be good."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from data_pipeline.languages import word_splitter
from data_pipeline.models import Model
from data_pipeline.signals.language import language_score
from data_pipeline.signals.lines import line_shape
from data_pipeline.signals.quality import quality
from data_pipeline.signals.repetition import repetition

# A stop word is among this many commonest words, or makes up more than this share of all words.
FEWEST_STOP_WORDS = 8
STOP_WORD_SHARE = 0.008
# The threshold for the language score stays in this range.
LANGUAGE_SCORE_RANGE = (0.3, 0.9)
# A clean corpus may have no repetition at all, and a limit of 0 would drop a page for one repeated line.
SMALLEST_LIMIT = 0.01


def derive_thresholds(texts: Sequence[str], language: str, model: Model, tail: float) -> dict[str, Any]:
    """The thresholds, under the keys of FineWeb2's files. Each on its own removes at most the share `tail` of texts."""
    rows = [
        repetition(text, language)._asdict()
        | quality(text, language=language)._asdict()
        | line_shape(text, language=language)._asdict()
        for text in texts
    ]

    def lowest(signal: str) -> float:
        value = np.quantile([row[signal] for row in rows], tail, method="lower")
        return float(np.floor(1000 * value) / 1000)

    def highest(signal: str) -> float:
        value = np.quantile([row[signal] for row in rows], 1 - tail, method="higher")
        return max(SMALLEST_LIMIT, float(np.ceil(1000 * value) / 1000))

    scores = [language_score(text, language, model).language_score for text in texts]
    lowest_score = np.clip(np.median(scores) - np.std(scores), *LANGUAGE_SCORE_RANGE)
    return {
        "dup_line_frac": highest("repeated_lines"),
        "dup_n_grams": [[n, highest(f"repeated_{n}grams")] for n in range(5, 11)],
        "top_n_grams": [[n, highest(f"top_{n}gram")] for n in range(2, 5)],
        "language_score": round(float(lowest_score), 3),
        "line_punct_thr": lowest("punctuated_lines"),
        "min_avg_word_length": lowest("mean_word_length"),
        "max_avg_word_length": highest("mean_word_length"),
        "max_non_alpha_words_ratio": lowest("words_with_letters"),
        "new_line_ratio": highest("newlines_per_word"),
        "stopwords": _stop_words(texts, language),
    }


def _stop_words(texts: Sequence[str], language: str) -> list[str]:
    split = word_splitter(language)
    counts = Counter(word for text in texts for word in split(text) if any(map(str.isalpha, word)))
    cut_off = STOP_WORD_SHARE * counts.total()
    frequent = sum(count > cut_off for count in counts.values())
    return [word for word, _ in counts.most_common(max(FEWEST_STOP_WORDS, frequent))]
