"""The demo's whole map against its true cover, with its own recipe and plots.

The first row has centred windows and no smoothing. Only the scenario that the demo maps with is run.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from scipy import ndimage

import quadrat
from benchmarks.accuracy.options import AccuracyOptions
from benchmarks.commands import create_temp_directory
from quadrat.runs import layout
from quadrat.scaffold.demo import create_demo
from quadrat.scaffold.demo.landscape import COVER_CLASSES, generate_cover_map

BOUNDARY_RADIUS = 4
CENTRED_TEXTURE = {"op": "texture", "of": "air.nir", "window": 9}
VARIANTS = {
    "centred 9 px texture": {"features.tex": CENTRED_TEXTURE, "map.probability_smoothing": 0},
    "the demo": {},
}


def run(options: AccuracyOptions) -> Iterator[dict[str, str]]:
    if not options.select_sites(["demo"]):
        return
    cover, width = generate_cover_map(), 2 * BOUNDARY_RADIUS + 1
    boundary_mask = ndimage.maximum_filter(cover, width) != ndimage.minimum_filter(cover, width)
    with create_temp_directory() as directory:
        recipe = create_demo(directory)
        for title, changes in VARIANTS.items():
            maps = np.array([_map_cover(recipe, changes | {"validation.seed": s}, options) for s in options.seeds])
            mapped_counts = np.array([np.bincount(classes.ravel(), minlength=len(COVER_CLASSES)) for classes in maps])
            area_errors = mapped_counts / np.bincount(cover.ravel()) - 1
            seed_index, class_index = np.unravel_index(np.abs(area_errors).argmax(), area_errors.shape)
            yield {
                "recipe": title,
                "whole map": f"{np.mean(maps == cover):.1%}",
                f"within {BOUNDARY_RADIUS} px of a boundary": f"{np.mean((maps == cover)[:, boundary_mask]):.1%}",
                "largest area error": f"{area_errors[seed_index, class_index]:+.1%} ({[*COVER_CLASSES][class_index]})",
            }


def _map_cover(recipe: Path, changes: dict[str, Any], options: AccuracyOptions) -> np.ndarray:
    """Return each pixel's mapped index in COVER_CLASSES."""
    fixed = {"scenarios": {"texture": ["air", "vi", "tex"]}, "validation.audit": False, "map.applicability": False}
    result = quadrat.run(recipe, changes=fixed | changes, repeats=options.repeats, workers=options.workers)
    index_by_code = np.zeros(256, np.uint8)
    for entry in result.reader.read_document(layout.MAPS)["maps"][0]["classes"]:
        index_by_code[entry["code"]] = list(COVER_CLASSES).index(entry["label"])
    with rasterio.open(result.reader.get_href(layout.CLASS_MAP)) as raster:
        return index_by_code[raster.read(1)]
