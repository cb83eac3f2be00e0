"""A user's blocklist, as people save and type one."""

import gzip

import pytest

from data_pipeline import DataError
from data_pipeline.signals.url import url_matches

SPAM = ["https://spam.com", "http://www.SPAM.com/a?b", "https://a.b.spam.com:8080/", "spam.com./x", "//me@spam.com"]
OTHERS = ["https://notspam.com", "https://spam.com.example/", "https://wikipedia.org/spam.com", "http://[", "A trial."]


@pytest.fixture
def blocked(tmp_path):
    def blocked(content, urls, name="b (2).txt"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return [url for url in urls if url_matches(url, path).blocked_domain]

    return blocked


@pytest.mark.parametrize(
    "content",
    [
        "spam.com",
        " Spam.COM. \r\n\r\n",
        "other.example\rspam.com\r",
        "https://spam.com/",
        "http://spam.com:80/*",
        "*.spam.com",
        ".spam.com",
        "||spam.com^",
        "[Adblock Plus 2.0]\n! See wikipedia.org\n||spam.com^",
        "127.0.0.1 localhost\n::1 ip6-localhost\n0.0.0.0 spam.com",
        "0.0.0.0\tspam.com",
        "spam.com,ads",
        "spam.com ads",
        "spam.com;ads, junk;0.95",
        "1\tspam.com\tads",
        "spam.com|ads",
        '"spam.com","reported by wikipedia.org, twice"',
        "other.example spam.com",
        "other.example, spam.com,",
        "Sites to block\n\nsource,Domain\nwikipedia.org,spam.com\n,,",
        "# wikipedia.org was unblocked\nspam.com",
        "; wikipedia.org\n// wikipedia.org\nspam.com # unlike wikipedia.org",
        "spam.com#wikipedia.org",
        "other.example\n\ufeffspam.com\xa0",
        *("spam.com\r\n".encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
    ],
)
def test_each_way_to_write_a_domain_blocks_it_with_its_subdomains_and_nothing_else(blocked, content):
    assert blocked(content, SPAM + OTHERS) == SPAM


def test_a_subdomain_covers_those_below_it_and_not_those_above(blocked):
    urls = ["http://bad.example.org", "http://a.bad.example.org", "http://example.org", "http://good.example.org"]
    assert blocked("bad.example.org", urls) == urls[:2]


def test_www_stands_for_the_bare_domain_but_not_for_its_other_subdomains(blocked):
    urls = ["https://www.gov.uk/a", "https://gov.uk", "https://leeds.gov.uk"]
    assert blocked("https://www.gov.uk/", urls) == urls[:2]


@pytest.mark.parametrize("entry", ["münchen.de", "MÜNCHEN.de", "mu\u0308nchen.de", "xn--mnchen-3ya.de"])
def test_a_name_outside_ascii_matches_in_either_spelling(blocked, entry):
    urls = ["https://www.xn--mnchen-3ya.de/", "https://münchen.de", "https://m%C3%BCnchen.de", "https://munchen.de"]
    assert blocked(entry, urls) == urls[:3]


def test_a_page_covers_the_pages_below_it_and_not_its_site(blocked):
    urls = [
        "http://www.forum.org/u/bob",
        "https://forum.org/u/bob/2?x",
        "https://forum.org/u/bobby",
        "http://forum.org",
    ]
    assert blocked("https://forum.org/u/Bob/", urls) == urls[:2]


def test_addresses_and_top_level_domains(blocked):
    urls = ["http://203.0.113.7/a", "http://a.zip", "http://203.0.113.70", "http://a.news", "http://zip.example"]
    assert blocked("News\n203.0.113.7\n*.zip", urls) == urls[:2]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a.example\nspam,com", "line 2, is not one domain"),
        ("wikipedia.org was unblocked", "line 1"),
        ("spam.com,ads,wikipedia.org", 'column named "domain"'),
        *((line, "line 1") for line in ("spam*.com", "@@||spam.com^", "spam.com##.ad", '{"a": "spam.com"}')),
        ("a.example\n10.0.0.0/8", "line 2"),
        ("# nothing yet\n", "no entry"),
        ("", "no entry"),
        ("münchen.de".encode("cp1252"), "Save it as UTF-8"),
        (gzip.compress(b"spam.com", mtime=0), "not text"),
    ],
)
def test_a_list_that_is_unclear_is_refused_with_the_cause(blocked, content, cause):
    with pytest.raises(DataError, match=cause):
        blocked(content, SPAM)


def test_a_list_is_read_again_after_an_edit_and_may_have_the_built_in_name(blocked):
    assert blocked("a.example", SPAM, name="url-blocklist") == []
    assert blocked("a.example\nspam.com", SPAM, name="url-blocklist") == SPAM
