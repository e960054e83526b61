"""The catalogue of spectral indices.

`R550` is the band nearest 550 nm, `R600_699` the sum of the bands in that range, and a word is a broad band.
"""

import re
from functools import cache
from typing import NamedTuple

import numpy as np

from quadrat.core.errors import RecipeError
from quadrat.core.formatting import format_suggestion
from quadrat.features.band_maths import evaluate_formula
from quadrat.recipe.formula import Formula, list_formula_names

SPYNDEX_BANDS = {
    "A": "coastal", "B": "blue", "G": "green", "R": "red", "RE1": "rededge1", "RE2": "rededge2", "RE3": "rededge3",
    "N": "nir", "N2": "nir08", "S1": "swir1", "S2": "swir2",
}  # fmt: skip


class SpectralIndex(NamedTuple):
    formula: str
    broadband: str | None = None
    """The conventional formula for sensors without the narrow bands."""


def _create_normalized_difference(high: str, low: str) -> SpectralIndex:
    return SpectralIndex(f"({high} - {low}) / ({high} + {low})")


CATALOGUE = {
    # Green vegetation
    "NDVI": _create_normalized_difference("nir", "red"),
    "GNDVI": _create_normalized_difference("nir", "green"),
    "NDRE": _create_normalized_difference("nir", "rededge1"),
    "SR": SpectralIndex("nir / red"),
    "EVI": SpectralIndex("2.5 * (nir - red) / (nir + 6 * red - 7.5 * blue + 1)"),
    "EVI2": SpectralIndex("2.5 * (nir - red) / (nir + 2.4 * red + 1)"),
    "SAVI": SpectralIndex("1.5 * (nir - red) / (nir + red + 0.5)"),
    "OSAVI": SpectralIndex("(nir - red) / (nir + red + 0.16)"),
    "MSAVI": SpectralIndex("(2 * nir + 1 - sqrt((2 * nir + 1) ** 2 - 8 * (nir - red))) / 2"),
    "NIRv": SpectralIndex("nir * (nir - red) / (nir + red)"),
    "CIG": SpectralIndex("nir / green - 1"),
    "CIRE": SpectralIndex("nir / rededge1 - 1"),
    "MTCI": SpectralIndex("(rededge2 - rededge1) / (rededge1 - red)"),
    "S2REP": SpectralIndex("705 + 35 * ((rededge3 + red) / 2 - rededge1) / (rededge2 - rededge1)"),
    # Colour cameras
    "NGRDI": _create_normalized_difference("green", "red"),
    "VARI": SpectralIndex("(green - red) / (green + red - blue)"),
    "GLI": SpectralIndex("(2 * green - red - blue) / (2 * green + red + blue)"),
    "GCC": SpectralIndex("green / (red + green + blue)"),
    "ExG": SpectralIndex("(2 * green - red - blue) / (red + green + blue)"),
    # Water, snow, fire, soil and buildings
    "NDWI": _create_normalized_difference("green", "nir"),
    "MNDWI": _create_normalized_difference("green", "swir1"),
    "NDMI": _create_normalized_difference("nir", "swir1"),
    "MSI": SpectralIndex("swir1 / nir"),
    "NDSI": _create_normalized_difference("green", "swir1"),
    "NBR": _create_normalized_difference("nir", "swir2"),
    "NBR2": _create_normalized_difference("swir1", "swir2"),
    "NDBI": _create_normalized_difference("swir1", "nir"),
    "BSI": _create_normalized_difference("(swir1 + red)", "(nir + blue)"),
    "CM": SpectralIndex("R1650 / R2215", broadband="swir1 / swir2"),
    "IO": SpectralIndex("R660 / R485", broadband="red / blue"),
    "WWI": _create_normalized_difference("R427", "R950"),
    # Pigments and leaf chemistry
    "ARI1": SpectralIndex("1 / R550 - 1 / R700"),
    "ARI2": SpectralIndex("R800 * (1 / R550 - 1 / R700)"),
    "CRI1": SpectralIndex("1 / R510 - 1 / R550"),
    "CRI2": SpectralIndex("1 / R510 - 1 / R700"),
    "RGRI": SpectralIndex("R600_699 / R500_599", broadband="red / green"),
    "PRI": _create_normalized_difference("R531", "R570"),
    "PSRI": SpectralIndex("(R680 - R500) / R750"),
    "SIPI": SpectralIndex("(R800 - R445) / (R800 - R680)"),
    "MCARI": SpectralIndex("(R700 - R670 - 0.2 * (R700 - R550)) * R700 / R670"),
    "WBI": SpectralIndex("R900 / R970"),
    "NDNI": _create_normalized_difference("log(1 / R1510)", "log(1 / R1680)"),
    "NDLI": _create_normalized_difference("log(1 / R1754)", "log(1 / R1680)"),
    "CAI": SpectralIndex("0.5 * (R2000 + R2200) - R2100"),
}


def find_index(raw_name: str) -> tuple[str, SpectralIndex]:
    """Return the canonical name and index from `CATALOGUE`, or else spyndex. Case only disambiguates."""
    raw_name = raw_name.strip()
    for load in (CATALOGUE.copy, load_spyndex_catalogue):
        catalogue = load()
        names = (
            [raw_name] if raw_name in catalogue else [name for name in catalogue if name.lower() == raw_name.lower()]
        )
        if len(names) == 1:
            return names[0], catalogue[names[0]]
        if names:
            raise RecipeError(f"'{raw_name}' could be the index {' or '.join(names)}. Write it as one of these.")
    raise RecipeError(
        f"There is no index '{raw_name}'. {format_suggestion(raw_name, CATALOGUE | load_spyndex_catalogue())} "
        "For a custom formula, use op: expression."
    )


@cache
def load_spyndex_catalogue() -> dict[str, SpectralIndex]:
    """Load spyndex's optical indices, except those with constants, for which it has only one default per symbol."""
    import spyndex

    return {
        name: SpectralIndex(re.sub(r"\b[A-Z]\w*", lambda letter: SPYNDEX_BANDS[letter[0]], index.formula))
        for name, index in spyndex.indices.items()
        if set(index.bands) <= SPYNDEX_BANDS.keys()
    }


@cache
def is_scale_dependent(formula: Formula) -> bool:
    """Return whether scaling all bands by one factor changes the index, so that it needs reflectance."""
    rng = np.random.default_rng(0)
    test_values = {name: rng.uniform(0.1, 0.5, (1, 1, 16)).astype(np.float32) for name in list_formula_names(formula)}
    scaled = {name: values * 1024 for name, values in test_values.items()}
    return not np.allclose(
        evaluate_formula(formula, test_values), evaluate_formula(formula, scaled), atol=0, equal_nan=True
    )
