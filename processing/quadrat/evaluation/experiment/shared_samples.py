"""Samples reach workers through the store, and each process reads them once."""

import io
import threading
from dataclasses import dataclass
from weakref import WeakValueDictionary

import geopandas as gpd
import numpy as np
from cachetools import LRUCache, cached

from quadrat.execution.keys import compute_digest
from quadrat.raster.grid_serialization import deserialize_grid, serialize_grid
from quadrat.sampling.table import FeatureColumn, FeatureTable, SampleIndex
from quadrat.storage.store import Store
from quadrat.targets.serialization import load_target

_tables_in_memory: WeakValueDictionary[str, FeatureTable] = WeakValueDictionary()


@dataclass(frozen=True)
class SharedSamples:
    store: Store
    prefix: str

    def load(self) -> FeatureTable:
        return _tables_in_memory.get(self.prefix) or _read_samples(self)


def share_samples(samples: FeatureTable, store: Store) -> SharedSamples:
    rows = samples.rows
    prefix = f"tables/{compute_digest(rows.key, samples.column_keys, samples.columns)}"
    if not all(store.exists(f"{prefix}/{name}") for name in ("table.json", "rows.npz", "plots.parquet")):
        arrays: dict[str, np.ndarray] = {
            "values": samples.values,
            "plot": rows.plot,
            **rows.target.to_arrays(),
            "weight": rows.weight,
            "coarse_pixels": np.array(rows.coarse_pixels, np.intp),
        }
        optional = {
            "pixel": rows.pixel,
            "objects": rows.objects,
            "chip_supports": rows.chip_supports,
            "object_values": samples.object_values,
        }
        arrays |= {name: array for name, array in optional.items() if array is not None}
        store.write_arrays(f"{prefix}/rows.npz", arrays)
        plots = io.BytesIO()
        rows.plots.to_parquet(plots)
        store.write(f"{prefix}/plots.parquet", plots.getvalue())
        names = {"columns": samples.columns, "column_keys": samples.column_keys}
        store.write_json(
            f"{prefix}/table.json", {"key": rows.key, **serialize_grid(rows.grid, exact_crs=True), **names}
        )
    _tables_in_memory[prefix] = samples
    return SharedSamples(store, prefix)


@cached(LRUCache(1), condition=threading.Condition())
def _read_samples(shared: SharedSamples) -> FeatureTable:
    table = shared.store.read_json(f"{shared.prefix}/table.json")
    arrays = shared.store.read_arrays(f"{shared.prefix}/rows.npz")
    rows = SampleIndex(
        target=load_target(arrays),
        plots=gpd.read_parquet(io.BytesIO(shared.store.read(f"{shared.prefix}/plots.parquet"))),
        grid=deserialize_grid(table),
        plot=arrays["plot"],
        weight=arrays["weight"],
        pixel=arrays.get("pixel"),
        key=table["key"],
        coarse_pixels=tuple(arrays["coarse_pixels"]),
        objects=arrays.get("objects"),
        chip_supports=arrays.get("chip_supports"),
        trains_on_pixels="object_values" in arrays,
    )
    columns = tuple(FeatureColumn(*column) for column in table["columns"])
    values = np.asarray(arrays["values"], np.float32)
    return FeatureTable(rows, columns, values, tuple(table["column_keys"]), arrays.get("object_values"))
