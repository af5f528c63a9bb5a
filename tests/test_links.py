"""The manual's links to its own files and headings."""

import re

from conftest import ROOT

PAGES = sorted(
    page
    for pattern in ("*.md", "docs/**/*.md", "course/*.md", "examples/*.md")
    for page in ROOT.glob(pattern)
)


def outside_code_blocks(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them: lower case, no punctuation, and a hyphen for each space."""
    headings = re.findall(r"^#+ (.*)", outside_code_blocks(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page):
    text = re.sub(r"`[^`\n]*`", "", outside_code_blocks(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", text) if "://" not in link]


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_relative_link_leads_to_a_file_and_its_heading():
    links = [(page, link) for page in PAGES for link in relative_links(page)]
    assert len(links) > 50
    broken = [f"{page.name}: {link}" for page, link in links if not resolves(page, link)]
    assert not broken
