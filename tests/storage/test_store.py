from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from quadrat.core.errors import StoreError
from quadrat.storage.store import open_store


@pytest.fixture(params=["local", pytest.param("s3", marks=pytest.mark.integration)])
def store(request, tmp_path):
    return open_store(tmp_path / "store" if request.param == "local" else request.getfixturevalue("bucket"))


def test_files_round_trip_and_are_listed(store):
    store.write("a/b/one.txt", b"1")
    store.write_arrays("a/two.npz", {"x": np.arange(3)})
    assert store.list_names("a") == ["b/one.txt", "two.npz"]
    assert store.read_arrays("a/two.npz")["x"].tolist() == [0, 1, 2]
    store.delete("a/b/one.txt")
    assert not store.exists("a/b/one.txt")
    with pytest.raises(FileNotFoundError):
        store.read("a/b/one.txt")


def test_concurrent_updates_are_not_lost(store):
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(
                lambda index: store.update_json("list.json", lambda existing: [*(existing or []), index]), range(24)
            )
        )
    assert sorted(store.read_json("list.json")) == list(range(24))


def test_json_is_strict(store):
    store.write_json("scores.json", {"f1": np.array([np.nan, 0.5]), "limit": float("inf")})
    assert store.read_json("scores.json") == {"f1": [None, 0.5], "limit": None}


def test_a_result_is_computed_once(store):
    assert store.get_or_compute_json("step.json", lambda: [1]) == [1]
    assert store.get_or_compute_json("step.json", lambda: [2]) == [1]


def test_error_names_an_unwritable_directory(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match=r"Cannot write .*file"):
        open_store(tmp_path / "file").write("a.json", b"")
