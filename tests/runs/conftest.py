import shutil
import tarfile
from pathlib import Path

import pytest

ARCHIVE_PATH = Path(__file__).parent / "fixtures/format-1.tar.xz"


@pytest.fixture(scope="session")
def extracted_archive(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format-1")
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(directory)
    return directory


@pytest.fixture
def format_1_site(extracted_archive, tmp_path, monkeypatch):
    """A copy of the site that 19eb550 wrote, as the working directory."""
    shutil.copytree(extracted_archive, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path
