"""Helpers that write and open test rasters."""

import numpy as np

from quadrat.recipe.rasters import FileSettings
from quadrat.recipe.validation_errors import validate_settings
from quadrat.sources.files import open_files

ENVI_TYPES = {"u1": 1, "i2": 2, "f4": 4, "u2": 12}
ENVI_AXES = {"bsq": (0, 1, 2), "bil": (1, 0, 2), "bip": (1, 2, 0)}


def open_file_source(path, **settings):
    return open_files("image", validate_settings(FileSettings, {"path": path, **settings}))


def open_file_layer(path, grid=None, **settings):
    source = open_file_source(path, **settings)
    return source.build_layer(grid or source.native_grid)


def make_noise(*shape, dtype="uint16", seed=0):
    return np.random.default_rng(seed).integers(1, 250, shape).astype(dtype)


def write_envi(file, values, interleave="bil", offset=0, georeference="500000, 5800000, 10, 10", **fields):
    """Write an ENVI file from the format's specification, without GDAL."""
    file.write_bytes(bytes(offset) + values.transpose(ENVI_AXES[interleave]).tobytes())
    header = {
        **dict(zip(("bands", "lines", "samples"), values.shape, strict=True)),
        "header_offset": offset,
        "data_type": ENVI_TYPES[values.dtype.str[1:]],
        "interleave": interleave,
        "byte_order": int(values.dtype.byteorder == ">"),
        "map_info": ["UTM", 1, 1, georeference, 33, "North", "WGS-84"],
        **fields,
    }
    texts = {
        key: "{\n " + ", ".join(map(str, value)) + "}" if isinstance(value, list) else value
        for key, value in header.items()
    }
    file.with_suffix(".hdr").write_text(
        "ENVI\n" + "".join(f"{key.replace('_', ' ')} = {value}\n" for key, value in texts.items())
    )
    return file
