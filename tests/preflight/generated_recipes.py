"""A small site, and seeded random recipes for it. Some of the recipes are deliberately invalid."""

import random

import geopandas as gpd
import numpy as np
import shapely

from testkit.rasters import make_grid, write_raster
from testkit.scenes import write_catalog, write_sentinel_scene

GRID = make_grid(48, 48)
TRUE_CLASSES = np.add.outer(np.arange(48) // 8, np.arange(48) // 8) % 3
FEATURES = {
    "ndvi": {"op": "indices", "of": "img", "names": "NDVI"},
    "ratio": {"op": "expression", "formulas": {"value": "img.nir / img.red"}},
    "count": {"op": "expression", "formulas": {"clear_count": "s2.clear_count"}},
    "empty": {"op": "expression", "formulas": "img.red / 0"},
    "tex": {"op": "texture", "of": "img.nir", "window": [3, 5], "measures": ["mean", "variance"]},
    "pcs": {"op": "pca", "of": ["img", "s2.B08"], "components": 2},
    "focal": {"op": "focal", "of": "s2.B04", "statistics": "mean"},
}
# Repeats make a reference more likely.
REFERENCES = [
    *["img", "img", "img.red", "img.nir", "s2", "s2.B04", "s2.red", "s2.B08", "cover", "cover", "tex", "tex"],
    *["ndvi", "ndvi.NDVI", "ratio.value", "count", "pcs", "pcs.pc2", "focal"],
]
INVALID_REFERENCES = ["img.", "img.B04", "s2.clear_count", "s2.B11", "pcs.pc3", "empty"]
SCENARIO_NAMES = ["a", "b", "auto: x", "auto", "all", "", "a.b", "Łąka / <b>", "2020", "format", "classifier"]
VALIDATIONS = [
    *[{"repeats": 2}, {"repeats": 2}, {"repeats": 1}, {"repeats": 1, "folds": 2}, {"repeats": 2, "split": "pixel"}],
    *[{"repeats": 2, "blocks": 160}, {"repeats": 2, "train": 0.1}, {"repeats": 2, "buffer": 90}],
    {"reference": {"path": "test.gpkg", "label": "cover"}},
]
MAP_OPTIONS = [
    *[{}, {"method": "refit"}, {"also": "every"}, {"majority_filter": 3}, {"minimum_mapping_unit": 500}],
    *[{"probabilities": True, "probability_smoothing": 3}, {"applicability": False, "appearance": False}],
]


def write_site(directory):
    rng = np.random.default_rng(0)
    image = np.array([[0.03, 0.06, 0.04], [0.3, 0.4, 0.2]])[:, TRUE_CLASSES] + rng.normal(0, 0.01, (2, 48, 48))
    write_raster(directory / "image.tif", image.astype(np.float32), GRID, ["red", "nir"])
    write_raster(directory / "cover.tif", np.uint8(TRUE_CLASSES + 1), GRID)
    write_sentinel_scene(directory / "s2", "2024-06-01", *(image * 10_000 + rng.normal(0, 30, image.shape)), grid=GRID)
    write_catalog(directory / "s2")
    centres = [(row, col) for row in range(4, 48, 8) for col in range(4, 48, 8)]
    boxes = [shapely.Point(GRID.transform * (col, row)).buffer(20, cap_style="square") for row, col in centres]
    plots = gpd.GeoDataFrame(
        {"cover": ["abc"[TRUE_CLASSES[centre]] for centre in centres]}, geometry=boxes, crs=str(GRID.crs)
    )
    plots[:30].to_file(directory / "plots.gpkg")
    plots[30:].to_file(directory / "test.gpkg")
    plots[:6].to_file(directory / "few.gpkg")


def generate_recipe(seed):
    rng = random.Random(seed)

    def choose_references():
        return rng.sample(REFERENCES, rng.randint(1, 2)) + [rng.choice(INVALID_REFERENCES)] * (rng.random() < 0.08)

    scenarios = {name: choose_references() for name in rng.sample(SCENARIO_NAMES, rng.randint(1, 2))}
    references = [reference for scenario_references in scenarios.values() for reference in scenario_references]
    layer_names = sorted({reference.partition(".")[0] for reference in references})
    recipe = {
        "name": f"recipe-{seed}",
        "sources": {"img": "image.tif", "cover": "cover.tif", "s2": {"catalog": "s2/catalog.json", "dates": "2024"}},
        "reference": {"path": "few.gpkg" if rng.random() < 0.15 else "plots.gpkg", "label": "cover"},
        "features": {name: settings for name, settings in FEATURES.items() if name in layer_names},
        "scenarios": scenarios,
        "unit": rng.choice(["pixel", "polygon"]),
        "statistics": rng.choice([["mean"], ["median", "std"], ["shares"], ["shares", "median"], ["count"]]),
        "classifiers": rng.sample(["lda", "ml", "md"], rng.choice([1, 1, 2])),
        "validation": rng.choice(VALIDATIONS) | {"audit": rng.random() < 0.2},
        "mask": rng.choice([None, None, None, "cover != 1", "s2.B04 > 0"]),
    }
    names = list(scenarios)
    if rng.random() < 0.15:
        recipe["scenarios"] = rng.choice([None, "auto"])
        names = [recipe["scenarios"] or "all"]
    if rng.random() < 0.4:
        method = rng.choice(["importance", "elimination", "best_scenario", "best_measure", "window"])
        selection = {"of": names, "method": method, "splits": 2}
        if method != "best_scenario" and rng.random() < 0.4:
            selection["keep"] = rng.choice(references)
        recipe["selection"] = {rng.choice(["selected", "selected", "auto", "auto: y"]): selection}
    names = [*names, *recipe.get("selection", {})]
    recipe["map"] = rng.random() < 0.8 and rng.choice(MAP_OPTIONS) | {"scenario": rng.choice(["best", *names])}
    if rng.random() < 0.3:
        sensors = {name: name for name in rng.sample(["img", "s2", "cover"], rng.randint(1, 2))}
        draws = {"draws": 2, "repeats": 1, "per_class": rng.choice([None, 3, 20]), "scenarios": rng.choice([[], names])}
        recipe["analysis"] = rng.choice([{}, {"separability": {"sensors": sensors}}, {"representativeness": draws}])
    return recipe
