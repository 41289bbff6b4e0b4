"""Each link of the manual leads to a file, and to a heading in it."""

import re

import pytest

from tests.support.examples import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_link_is_broken(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page))
    assert not [link for link in links if not leads_somewhere(page, link)]


def test_the_readme_leads_to_every_page():
    readme, *pages = PAGES
    assert not [page.name for page in pages if f"(docs/{page.name})" not in readme.read_text()]
