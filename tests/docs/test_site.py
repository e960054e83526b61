"""The built site opens from disk, and its search works without a network."""

import shutil
import subprocess
import sys

import pytest

from tests.docs.pages import ROOT

EXPECTED_PAGES_BY_QUERY = {
    "confusion matrix": "methods.html",
    "cloud mask": "time-series.html",
    "NDVI": "indices.html",
    "hectares": "areas.html",
    "schedule": "deployment.html",
}


@pytest.mark.integration
def test_search_finds_standard_terms_without_network_requests(browser, tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    for name in ("zensical.toml", "CHANGELOG.md"):
        shutil.copy(ROOT / name, tmp_path)
    subprocess.run([sys.executable, "-m", "zensical", "build", "--strict"], cwd=tmp_path, check=True)

    page, requested_urls = browser.new_page(offline=True), []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto((tmp_path / "site/index.html").as_uri())
    page.get_by_role("button", name="Search").first.click()
    for query, expected_page in EXPECTED_PAGES_BY_QUERY.items():
        page.get_by_role("combobox", name="Search").fill(query)
        page.locator(f"a[href*='{expected_page}?h={query.replace(' ', '+')}']").first.wait_for()
    assert [url for url in requested_urls if url.startswith("http")] == []
