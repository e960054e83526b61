"""Compute terrain indices with SAGA's command line, on one thread, under Quadrat's band names."""

import subprocess

import numpy as np
import rasterio

OUTPUTS = {
    "ta_lighting 2 -GRD_DEM": {
        "direct_insolation": "GRD_DIRECT",
        "diffuse_insolation": "GRD_DIFFUS",
        "total_insolation": "GRD_TOTAL",
        "insolation_duration": "GRD_DURATION",
    },
    "ta_hydrology 15 -DEM": {"modified_catchment_area": "AREA_MOD", "twi": "TWI"},
    "ta_morphometry 8 -DEM": {"mrvbf": "MRVBF", "mrrtf": "MRRTF"},
    "ta_morphometry 18 -DEM": {"tpi": "TPI"},
    "ta_morphometry 0 -UNIT_SLOPE=1 -UNIT_ASPECT=1 -ELEVATION": {"slope": "SLOPE", "aspect": "ASPECT"},
}
ALL_INDICES = [name for outputs in OUTPUTS.values() for name in outputs]
WETLAND_INDICES = ALL_INDICES[:9]


def run_saga(dem, directory, latitude, day="2021-03-20", names=ALL_INDICES):
    """Write `<name>.sdat` files with SAGA's defaults."""
    for tool, outputs in OUTPUTS.items():
        if set(outputs).isdisjoint(names):
            continue
        options = [f"-{option}={directory / name}.sdat" for name, option in outputs.items()]
        if tool.startswith("ta_lighting"):
            # Given a date without a time, SAGA 8.5 silently takes the current one.
            options += [f"-LATITUDE={latitude}", f"-DAY={day}T00:00:00"]
        subprocess.run(["saga_cmd", "-f=s", "-c=1", *tool.split(), dem, *options], check=True, capture_output=True)


def read_saga(directory, names=ALL_INDICES):
    rasters = {}
    for name in names:
        with rasterio.open(directory / f"{name}.sdat") as grid:
            rasters[name] = grid.read(1, masked=True).astype(np.float32).filled(np.nan)
    if "insolation_duration" in rasters:
        # SAGA has no value where the sun never shines.
        is_never_lit = np.isnan(rasters["insolation_duration"]) & ~np.isnan(rasters["direct_insolation"])
        rasters["insolation_duration"][is_never_lit] = 0
    return rasters
