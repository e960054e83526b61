"""The recipes of the nine labelled sites, on their raw bands."""

from typing import Any

from benchmarks.accuracy.options import AccuracyOptions
from testkit.paths import SHARED_DATA_DIRECTORY

DEFAULT_MAX_PIXELS = 8_000
MAX_PIXELS = {"potsdam_aerial": 20_000}
"""This site has over 4,000 polygons."""
DEFAULT_REPEATS = 5
REPEATS = {"para_s2_l2a": 20, "leipzig_s2": 20}
"""These sites have few plots: their scores vary most, and their fits cost least."""


def build_site_settings(
    directory: str, images: list[str], reference: str, source: dict | None = None, **labels: str
) -> dict[str, Any]:
    paths = [str(SHARED_DATA_DIRECTORY / directory / image) for image in images]
    return {
        "sources": {f"image{index}": {"path": path} | (source or {}) for index, path in enumerate(paths, 1)},
        "reference": {"path": str(SHARED_DATA_DIRECTORY / directory / reference), **labels},
    }


NEON_BANDS = {"wavelengths": str(SHARED_DATA_DIRECTORY / "neon_mlbs" / "wavelengths.csv"), "scale": 0.0001}
LANDSAT = {"sensor": "landsat"}
CLEAR_DATES = [f"s2_l1c_2015-{day}.tif" for day in ("07-11", "08-30", "09-09")]
SITES = {
    "neon_mlbs": build_site_settings(
        "neon_mlbs", ["HSI/*.tif"], "crowns.gpkg", NEON_BANDS, label="taxonID", group="indvdID"
    ),
    "indian_pines": build_site_settings("indian_pines", ["aviris.tif"], "fields.gpkg", label="class_name"),
    "lanjaron_level_1": build_site_settings(
        "lanjaron_corine", ["sat.tif"], "clc.gpkg", LANDSAT, label="CODE_18", legend="corine_1"
    ),
    "lanjaron_level_3": build_site_settings("lanjaron_corine", ["sat.tif"], "clc.gpkg", LANDSAT, label="CODE_18"),
    "slovenia_s2": build_site_settings("slovenia_s2", CLEAR_DATES, "LULC.gpkg", label="LULC_NAME"),
    "para_s2_l2a": build_site_settings("para_s2_l2a", ["sen2.tif"], "training_polygons.gpkg", label="class"),
    "leipzig_s2": build_site_settings("leipzig_s2", ["leipzig_raster.tif"], "leipzig_points.gpkg", label="land_cover"),
    "lem_cbers": build_site_settings("lem_cbers", ["cbers_*.tif"], "fields.gpkg", {"per": "date"}, label="label"),
    "potsdam_aerial": build_site_settings("potsdam_aerial", ["aerial.tif"], "landcover.gpkg", label="level_3"),
}


def build_site_recipe(name: str, seed: int, options: AccuracyOptions) -> dict[str, Any]:
    """Return a recipe without `output`, a map or a label audit."""
    validation = {
        "repeats": options.repeats or REPEATS.get(name, DEFAULT_REPEATS),
        "seed": seed,
        "max_pixels": MAX_PIXELS.get(name, DEFAULT_MAX_PIXELS),
        "audit": False,
    }
    return SITES[name] | {"name": name, "validation": validation, "map": False}
