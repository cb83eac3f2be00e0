"""The kinds of junk that the sample crawl mixes in.

Each function gives a page's paragraphs. `words` is the vocabulary of the crawl's real articles.
"""

from collections.abc import Callable
from random import Random

GOODS = ["boots", "cables", "lamps", "mugs", "phone cases", "rugs", "tyres", "watches"]
SALES_WORDS = ["best", "bulk", "buy", "cheap", "deal", "discount", "free", "near me", "online", "sale", "top"]
FILLER = ["amet", "dolor", "elit", "labore", "magna", "minim", "sed", "sit", "tempor", "ut", "veniam"]
# A sentence takes one phrase from each list.
GERMAN_PHRASES = (
    ["Der Verein", "Die Stadt", "Unsere Schule", "Das kleine Museum", "Die neue Bibliothek"],
    ["plant", "eröffnet", "verschiebt", "unterstützt", "beschreibt"],
    ["im Frühjahr", "nach langer Pause", "mit großer Freude", "trotz des Regens", "wie jedes Jahr"],
    ["ein Fest für Familien.", "die nächste Ausstellung.", "einen Kurs für Kinder.", "den Markt am Fluss."],
)


def keyword_spam(random: Random, words: list[str]) -> list[str]:
    goods = random.choice(GOODS)
    return [" ".join(f"{random.choice(SALES_WORDS)} {goods}" for _ in range(30)) for _ in range(6)]


def price_list(random: Random, words: list[str]) -> list[str]:
    return [
        f"{random.choice(GOODS).title()} #{random.randrange(10**5)} - ${random.randrange(300)}.99 - in stock"
        for _ in range(45)
    ]


def tag_cloud(random: Random, words: list[str]) -> list[str]:
    return [" ".join(random.choices(words, k=random.randint(8, 25))) for _ in range(20)]


def placeholder(random: Random, words: list[str]) -> list[str]:
    return [f"Lorem ipsum {' '.join(random.choices(FILLER, k=50))}." for _ in range(5)]


def leaked_script(random: Random, words: list[str]) -> list[str]:
    names = random.choices(words, k=25)
    return [f"if ({name}) {{ track('{name}', {random.randrange(10**6)}); }}" for name in names]


def german_notices(random: Random, words: list[str]) -> list[str]:
    def sentence() -> str:
        return " ".join(map(random.choice, GERMAN_PHRASES))

    return [" ".join(sentence() for _ in range(4)) for _ in range(5)]


JUNK: list[Callable[[Random, list[str]], list[str]]] = [
    keyword_spam,
    price_list,
    tag_cloud,
    placeholder,
    leaked_script,
    german_notices,
]
