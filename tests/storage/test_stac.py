from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pystac
import pystac.validation
import pytest
import shapely

from quadrat.core.errors import StoreError
from quadrat.storage.stac import add_item
from quadrat.storage.store import open_store


def add_scene_item(store, day, collection="maps"):
    box = [day, 50, day + 1, 51]
    item = pystac.Item(f"day{day}", shapely.box(*box).__geo_interface__, box, datetime(2024, 6, day, tzinfo=UTC), {})
    add_item(store, collection, item, f"{collection}/{item.id}/item.json", "Maps.")


def test_concurrent_writers_produce_one_valid_relocatable_catalogue(tmp_path):
    store = open_store(tmp_path / "here")
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(lambda day: add_scene_item(store, day, "maps" if day < 9 else "other maps"), [*range(1, 11), 3, 3])
        )
    catalog = pystac.Catalog.from_file((tmp_path / "here").rename(tmp_path / "there") / "catalog.json")
    assert len(list(catalog.get_items(recursive=True))) == 10
    assert catalog.get_child("maps").extent.to_dict() == {
        "spatial": {"bbox": [[1, 50, 9, 51]]},
        "temporal": {"interval": [["2024-06-01T00:00:00Z", "2024-06-08T00:00:00Z"]]},
    }
    for file in (tmp_path / "there").rglob("*.json"):
        assert pystac.validation.validate_dict(open_store(file.parent).read_json(file.name))


def test_non_stac_file_at_the_catalogue_path_is_not_overwritten(tmp_path):
    (tmp_path / "catalog.json").write_text('{"books": []}')
    with pytest.raises(StoreError, match="is not a STAC Catalog"):
        add_scene_item(open_store(tmp_path), 1)
    assert (tmp_path / "catalog.json").read_text() == '{"books": []}'
