"""Every relative link in the docs leads to a file, and to a heading if it names one."""

import itertools
import re
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from support.paths import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors_of(page):
    """As GitHub makes them."""
    counts = Counter(
        re.sub(r"[^\w -]", "", "".join(part.content for part in title.children).lower()).replace(" ", "-")
        for opening, title in itertools.pairwise(tokens_of(page))
        if opening.type == "heading_open"
    )
    return {f"{name}-{i}" if i else name for name, count in counts.items() for i in range(count)}


def broken_links(page):
    for part in (part for token in tokens_of(page) for part in token.children or ()):
        link = part.attrs.get("href") or part.attrs.get("src")
        if not link or (url := urlsplit(link)).scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and unquote(url.fragment) not in anchors_of(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    assert not list(broken_links(page))


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `b`, c\n\n[1](#a-b-c) [2](page.md#d) ![3](absent.png)\n\n| [4](absent.md) |\n|---|\n"
    )
    assert list(broken_links(page)) == ["page.md#d", "absent.png", "absent.md"]
