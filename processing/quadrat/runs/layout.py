"""The names of stored files. They are part of the format: renaming one needs a migration."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

# In `<output>/<name>/`.
COLLECTION = "collection.json"
LATEST = "latest.json"
LEGEND = "legend.json"
HISTORY_PAGE = "index.html"

# In `<output>/<name>/<run id>/`.
ITEM = "item.json"
ACCURACY = "accuracy.json"
PROVENANCE = "run.json"
RECIPE = "recipe.yaml"
MAPS = "maps.json"
SELECTION = "selection.json"
STATISTICS = "statistics.json"
SIGNATURES = "signatures.json"
CHANGE = "change.json"
TRANSITIONS = "transitions.csv"
AREA_HISTORY = "history.csv"
REPORT = "report.html"
PREVIEW = "preview.png"
REVIEW = "review.gpkg"
REVIEW_LIST = "review-list.geojson"
PLOT_OUTLINES = "reference.geojson"
IMAGERY = "imagery.tif"
CHANGE_MAP = "change.tif"
MODEL_DIRECTORY = "models"
MODEL_INDEX = "models/index.json"
APPLICABILITY_MODEL = "models/applicability.npz"
HOLDOUT = "models/holdout.npz"
MONITORING_METADATA = "models/basis.json"
IMAGERY_SNAPSHOT = "models/appearance.tif"

# In the run's directory, and in `scenarios/<index>-<name>/` for each further map.
CLASS_MAP = "map.tif"
WEB_MERCATOR_MAP = "map-3857.tif"
AGREEMENT_MAP = "agreement.tif"
INTERVAL_MAP = "interval.tif"
APPLICABILITY_MAP = "applicability.tif"
PROBABILITY_MAP = "probabilities.tif"
PATCHES = "patches.gpkg"
POLYGONS = "polygons.gpkg"

PUBLIC_FILES = frozenset(
    (
        *(ITEM, ACCURACY, PROVENANCE, MAPS, SELECTION, STATISTICS, SIGNATURES, CHANGE, TRANSITIONS, AREA_HISTORY),
        *(REPORT, PREVIEW, CHANGE_MAP, CLASS_MAP, WEB_MERCATOR_MAP, AGREEMENT_MAP, APPLICABILITY_MAP),
        *(PROBABILITY_MAP, INTERVAL_MAP, PATCHES),
    )
)
"""An allow list, so that a new type of file is private until it is added here."""
OPT_IN_CATEGORY_BY_FILE = {
    REVIEW: "plots",
    REVIEW_LIST: "plots",
    PLOT_OUTLINES: "plots",
    POLYGONS: "plots",
    IMAGERY: "imagery",
    RECIPE: "recipe",
}


def is_public(path: str, categories: Collection[str]) -> bool:
    """Return whether a run's file belongs in `output`, given the `categories` in the recipe's `publish`."""
    if path.startswith(f"{MODEL_DIRECTORY}/"):
        return "models" in categories
    name = PurePosixPath(path).name.removesuffix(".aux.xml")
    return name in PUBLIC_FILES or OPT_IN_CATEGORY_BY_FILE.get(name) in categories


def get_map_prefix(map_index: int, scenario: str) -> str:
    """Return the prefix of a map's file names, which is empty for the run's first map."""
    slug = re.sub(r"[^a-z0-9]+", "-", scenario.lower()).strip("-")[:40]
    return f"scenarios/{map_index}-{slug}/" if map_index else ""


def get_model_file_name(model_index: int) -> str:
    return f"model-{model_index}.npz"
