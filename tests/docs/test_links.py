"""Links between pages resolve, anchors included, and the site's navigation lists every page."""

import re

import pytest

from tests.docs.pages import PAGES, ROOT, read_prose


def list_anchors(page):
    """Return the anchors that GitHub gives the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


def test_changelog_has_no_relative_links():
    """The site includes the changelog from another directory, where such a link would not resolve."""
    assert re.findall(r"\]\((?!https?:|#)[^)]*\)", read_prose(ROOT / "CHANGELOG.md")) == []


def test_pages_named_in_the_source_exist():
    sources = [*ROOT.glob("processing/**/*.py"), *ROOT.glob("flows/**/*.py"), *ROOT.glob("examples/**/*.yaml")]
    paths = {path for source in sources for path in re.findall(r"docs/[\w-]+\.md", source.read_text())}
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []


def test_navigation_lists_every_page():
    listed_names = re.findall(r'"([\w-]+\.md)"', (ROOT / "zensical.toml").read_text())
    assert sorted(listed_names) == sorted(page.name for page in ROOT.glob("docs/*.md"))
