"""Checks that links in the Markdown files, and mentions of pages in the source, lead somewhere."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pytest

pytestmark = pytest.mark.quick

ROOT = Path(__file__).parents[2]
SOURCE_FOLDERS = ("client", "common", "daemon", "docs", "hooks", "proto", "test", "tools")

FENCED_CODE = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
INLINE_CODE = re.compile(r"`[^`\n]*`")
HEADING = re.compile(r"^#+ (.+)", re.MULTILINE)
RELATIVE_LINK = re.compile(r"\]\((?![a-z]+:)([^)\s]+)\)")
# The stand-in for torch_npu cites that project's own pages, which are under its folder "zh".
DOCS_PATH = re.compile(r"(?<![\w/])docs/(?!zh/)[\w@./-]*\w(?:#[\w-]+)?")


def source_files() -> Iterator[Path]:
    nested = (path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*"))
    for path in (*ROOT.iterdir(), *nested):
        if path.is_file() and "__pycache__" not in path.parts:
            yield path


def prose_of(page: Path) -> str:
    return FENCED_CODE.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page: Path) -> set[str]:
    """Returns the anchors that GitHub gives the page's headings. It numbers repeated ones."""
    headings = HEADING.findall(prose_of(page))
    counts = Counter(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def resolves(link: str, page: Path) -> bool:
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def test_every_relative_link_and_anchor_resolves() -> None:
    links = [
        (page, link)
        for page in source_files()
        if page.suffix == ".md"
        for link in RELATIVE_LINK.findall(INLINE_CODE.sub("", prose_of(page)))
    ]
    assert links
    assert [f"{page}: {link}" for page, link in links if not resolves(link, page)] == []


def test_every_docs_path_in_the_source_exists() -> None:
    mentions = [
        (path, mention)
        for path in source_files()
        for mention in DOCS_PATH.findall(path.read_text(encoding="utf-8", errors="replace"))
    ]
    assert mentions
    readme = ROOT / "README.md"
    assert [
        f"{path}: {mention}" for path, mention in mentions if not resolves(mention, readme)
    ] == []


def test_the_index_lists_every_page() -> None:
    docs = ROOT / "docs"
    listed = set(RELATIVE_LINK.findall(prose_of(docs / "README.md")))
    pages = {str(page.relative_to(docs)) for page in docs.glob("*/*.md")}
    assert pages - listed == set()
