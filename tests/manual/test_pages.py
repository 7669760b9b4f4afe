"""Checks the manual's links, its index and the messages that it quotes. These tests need no build."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md")])
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
STRING = r'"((?:[^"\\\n]|\\.)*)"'
# Comments and characters are matched only so that a quotation mark in them starts no string.
TOKEN = re.compile(rf"//.*|'\\?.'|((?:{STRING}\s*)+)")


def prose_of(page):
    return CODE_BLOCK.sub("", page.read_text())


def links_of(page):
    """The file and the anchor of each link within the source tree."""
    links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose_of(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)$", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def product_sources():
    folders = [path.parent for path in ROOT.glob("*/CMakeLists.txt") if path.parent.name != "tests"]
    return [path for folder in folders for path in folder.rglob("*.[ch]pp")]


def strings_of(source):
    """The string literals of a C++ file, with adjacent ones joined."""
    return ["".join(re.findall(STRING, literals)) for literals, _ in TOKEN.findall(source.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in links_of(page):
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), target.name


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    listed = {target.name for target, _ in links_of(index)}
    assert {page.name for page in DOCS.glob("*.md")} - listed == {index.name}


def test_the_pages_that_the_source_cites_exist():
    cited = {name for source in product_sources() for name in re.findall(r"docs/([\w-]+\.md)", source.read_text())}
    assert cited
    assert [name for name in cited if not (DOCS / name).exists()] == []


def test_the_quoted_messages_are_in_the_source():
    """Each line of a `text` block is a message, or a part of one, in which an ellipsis stands for what varies."""
    strings = "\n".join(string for source in product_sources() for string in strings_of(source))
    blocks = CODE_BLOCK.findall((DOCS / "troubleshooting.md").read_text())
    messages = [line for language, block in blocks if language == "text" for line in block.splitlines()]
    assert messages
    assert [message for message in messages if any(part.strip() not in strings for part in message.split("…"))] == []
