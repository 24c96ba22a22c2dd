"""Checks the manual against itself and the repository: links, paths and quoted messages."""

import ast
import re

import pytest

from tests.harness import REPOSITORY

DOCS = REPOSITORY / "docs"
PAGES = sorted(
    [*REPOSITORY.glob("*.md"), *DOCS.rglob("*.md"), *REPOSITORY.glob("examples/**/*.md")]
)
PATH_IN_REPOSITORY = re.compile(
    r"(?<![\w./~$-])(?:\./)?((?:\.ci|bench|deploy|docs|examples|jobsctl|tests)/[\w./*-]*)(?![\w./*=-])"
)

for_each_page = pytest.mark.parametrize(
    "page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY))
)


def prose(page):
    """The page without its code blocks."""
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """The anchors that GitHub makes of the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Yield the target file and the anchor of each link that stays in the repository."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


@for_each_page
def test_every_link_and_anchor_exists(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


@for_each_page
def test_every_repository_path_in_backticks_exists(page):
    spans = re.findall(r"`([^`]+)`", prose(page))
    paths = [path.rstrip("/") for span in spans for path in PATH_IN_REPOSITORY.findall(span)]
    assert [path for path in paths if not any(REPOSITORY.glob(path))] == []


def test_the_index_links_to_every_page():
    index = DOCS / "README.md"
    listed = {target for target, _ in links(index)}
    assert {page.resolve() for page in DOCS.rglob("*.md") if page != index} - listed == set()


def test_troubleshooting_quotes_only_real_messages():
    strings = "\n".join(
        node.value
        for file in (REPOSITORY / "jobsctl").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    quotes = re.findall(r"^> (.*)", prose(DOCS / "troubleshooting.md"), re.MULTILINE)
    fragments = [fragment.strip() for quote in quotes for fragment in quote.split("…")]
    assert quotes
    assert [fragment for fragment in fragments if fragment not in strings] == []
