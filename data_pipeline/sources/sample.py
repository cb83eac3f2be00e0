"""A small simulated crawl: real prose in page templates, with junk and copies mixed in."""

import calendar
import gzip
import uuid
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from random import Random

from jinja2 import Template

from data_pipeline.sources.sample_junk import JUNK
from data_pipeline.sources.sample_prose import read_passages

JUNK_PER_ARTICLE = 0.35
COPIES_PER_ARTICLE = 0.15
# The copies are all of a few popular articles, so that duplicates come in clusters.
ARTICLES_PER_POPULAR_ARTICLE = 25
MENU = [
    "About us",
    "Advertise",
    "Contact",
    "Events",
    "Help",
    "Home",
    "Jobs",
    "Log in",
    "News",
    "Search",
    "Shop",
]
# Boilerplate inside the article, where an extractor keeps it and a line rule can remove it.
STRAY_LINES = [
    "Share this:",
    "Read more",
    "Please enable JavaScript to see the comments.",
    "By reading on you agree to our privacy policy.",
    "Send corrections to desk@news.example and we will answer.",
]


def write_sample_crawl(wheel: Path, outs: Sequence[Path]) -> int:
    """Write the crawl, spread over the WARC files `outs`, and return its number of pages. It is the same every time."""
    random = Random(0)
    articles = [page for passages in read_passages(wheel).values() for page in _articles(random, passages)]
    words = sorted({word for page in articles for word in page[0].split() if word.isalpha()})
    junk = [random.choice(JUNK)(random, words) for _ in range(int(JUNK_PER_ARTICLE * len(articles)))]
    popular = random.sample(articles, len(articles) // ARTICLES_PER_POPULAR_ARTICLE)
    copies = random.choices(popular, k=int(COPIES_PER_ARTICLE * len(articles)))
    pages = articles + junk + copies
    random.shuffle(pages)

    template = Template((files(__package__) / "sample_page.html.j2").read_text("utf-8"), autoescape=True)
    titles = [_title(page) for page in articles]
    records = [_warc_record(random, template, page, titles) for page in pages]
    for index, out in enumerate(outs):
        out.write_bytes(b"".join(gzip.compress(record, mtime=0) for record in records[index :: len(outs)]))
    return len(pages)


def _articles(random: Random, passages: list[str]) -> Iterator[list[str]]:
    """Articles of varied length, each as its paragraphs. Passages are short, so an article joins several."""
    paragraphs: list[str] = []
    for passage in passages:
        paragraphs += filter(None, map(str.strip, passage.splitlines()))
        if sum(map(len, paragraphs)) > random.randint(1_500, 8_000):
            yield paragraphs + random.sample(STRAY_LINES, random.randint(0, 2))
            paragraphs = []


def _title(paragraphs: list[str]) -> str:
    return " ".join(paragraphs[0].split()[:6])


def _warc_record(random: Random, template: Template, paragraphs: list[str], titles: list[str]) -> bytes:
    """A response that holds the paragraphs as a page of a made-up site, whose sidebar links to some of `titles`."""
    site = f"site{random.randrange(200)}.example"
    html = template.render(
        site=site,
        layout=random.choice(["article", "blog"]),
        title=_title(paragraphs),
        paragraphs=paragraphs,
        menu=random.sample(MENU, 8),
        related=random.sample(titles, 5),
        archives=[f"{month} 2019 ({random.randint(1, 40)})" for month in calendar.month_name[1:]],
    )
    response = f"HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=utf-8\r\n\r\n{html}".encode()
    header = (
        "WARC/1.0\r\nWARC-Type: response\r\nWARC-Date: 2020-01-01T00:00:00Z\r\n"
        f"WARC-Record-ID: <{uuid.UUID(int=random.getrandbits(128), version=4).urn}>\r\n"
        f"WARC-Target-URI: https://{site}/{random.randrange(10**6)}\r\n"
        f"Content-Type: application/http; msgtype=response\r\nContent-Length: {len(response)}\r\n\r\n"
    )
    return header.encode() + response + b"\r\n\r\n"
