"""The label review: review.gpkg, and the plots that the private report offers for a decision."""

import json
from collections.abc import Sequence
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd

from quadrat.raster.layer import Layer
from quadrat.report.illustrations import convert_plots_to_geojson, select_signature_columns
from quadrat.report.seasonal_curves import select_class_rows, summarize_classes
from quadrat.sampling.geopackage import MAX_GEOPACKAGE_COLUMNS
from quadrat.sampling.objects.polygons import rename_colliding_columns
from quadrat.sampling.reference import Reference
from quadrat.sampling.table import FeatureTable

MAX_SUSPECT_PLOTS = 100
MAX_CLASS_ROWS = 1_000
EQUAL_AREA_CRS = "EPSG:6933"
PAGE_COLUMNS = ("id", "label", "original_label", "verdict", "likely_class", "predicted", "evidence", "hectares")


def build_review_table(ranked_plots: gpd.GeoDataFrame, reference: Reference) -> gpd.GeoDataFrame:
    """Add each plot's earlier decision, hectares and source columns, and append the plots that a review dropped."""
    decided = reference.reviewed_plots.to_crs(ranked_plots.crs).set_index("id", drop=False)
    table = pd.concat([ranked_plots, decided[~decided.index.isin(ranked_plots["id"])]], ignore_index=True)
    table["rank"] = table.index + 1
    table["verdict"] = table["id"].map(decided["verdict"]).astype(object).fillna("")
    table["original_label"] = table["id"].map(decided["original_label"]).astype(object).fillna(table["label"])
    table["hectares"] = (table.geometry.to_crs(EQUAL_AREA_CRS).area / 10_000).round(4)
    attributes = reference.attributes.iloc[:, : MAX_GEOPACKAGE_COLUMNS - len(table.columns)]
    return table.join(rename_colliding_columns(attributes, list(table)), on="id")


def build_review_document(
    table: gpd.GeoDataFrame, samples: FeatureTable, layers: Sequence[Layer], min_evidence: float
) -> dict[str, Any]:
    """Return GeoJSON of the plots above `min_evidence` and of those with a decision, with signatures in one layer."""
    is_suspect = table["evidence"] > min_evidence
    is_listed = (is_suspect & (is_suspect.cumsum() <= MAX_SUSPECT_PLOTS)) | (table["verdict"] != "")
    plots = table[is_listed & table.geometry.notna()]
    records = json.loads(plots.filter(PAGE_COLUMNS).to_json(orient="records"))
    document = convert_plots_to_geojson(plots.geometry, records, samples.rows.grid)
    columns_by_layer = (select_signature_columns(samples, layer.name) for layer in layers)
    if not (columns := next((indices for indices in columns_by_layer if len(indices) > 1), None)):
        return document

    def compute_means(row_groups: Sequence[np.ndarray]) -> list[list[float]]:
        return summarize_classes([samples.values[np.ix_(columns, rows)] for rows in row_groups])["mean"]

    plot_indices = pd.Index(samples.rows.plots["id"]).get_indexer(plots["id"])
    for record, plot_index in zip(records, plot_indices, strict=True):
        if len(rows := np.arange(*np.searchsorted(samples.rows.plot, [plot_index, plot_index + 1]))):
            record["signature"] = compute_means([rows])[0]
    class_means = compute_means(list(select_class_rows(samples.rows, MAX_CLASS_ROWS)))
    signatures = {
        "layer": samples.columns[columns[0]].layer,
        "bands": [samples.columns[index].band for index in columns],
        "classes": [
            {"label": label, "mean": mean} for label, mean in zip(samples.rows.classes, class_means, strict=True)
        ],
    }
    return document | {"signatures": signatures}
