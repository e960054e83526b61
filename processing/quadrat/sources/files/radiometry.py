"""The scale and offset of a delivery's raw values, from its supplier's metadata."""

import json
import math
import re
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple
from xml.etree import ElementTree

from quadrat.sources.sensors import (
    REFLECTANCE_SCALING,
    SENTINEL_2,
    SENTINEL_2_OFFSET,
    ScaleOffset,
    parse_band_code,
    resolve_sentinel_2_offset,
)

SENTINEL_2_OFFSET_START = "20220125"
"""Every product acquired since has the offset. An earlier one has it if it was reprocessed."""
# The solar irradiance in each band, in W/m²/µm, from Maxar's radiometric notes (Thuillier's spectrum).
WORLDVIEW_BANDS = ("C", "B", "G", "Y", "R", "RE", "N", "N2")
WORLDVIEW_IRRADIANCE = {
    "WV02": (1773.81, 2007.27, 1829.62, 1701.85, 1538.85, 1346.09, 1053.21, 856.599),
    "WV03": (1757.89, 2004.61, 1830.18, 1712.07, 1535.33, 1348.08, 1055.94, 858.77),
}
SURFACE_REFLECTANCE = "surface reflectance"
TOP_OF_ATMOSPHERE_REFLECTANCE = "top-of-atmosphere reflectance"


class CalibrationInput(NamedTuple):
    href: str
    fields: Mapping[str, str]
    """The named groups of the layout's pattern."""
    metadata: str
    """The text of the metadata file, or empty if there is none."""
    band_count: int
    dtype: str


class RadiometricCalibration(NamedTuple):
    scalings: tuple[ScaleOffset, ...]
    """One for each band."""
    quantity: str


def calibrate_sentinel_2(image: CalibrationInput) -> RadiometricCalibration:
    """Raise `ValueError` if the offset cannot be determined."""
    quantity = SURFACE_REFLECTANCE if "resolution" in image.fields else TOP_OF_ATMOSPHERE_REFLECTANCE
    if image.metadata:
        try:
            values = {
                (element.tag.rpartition("}")[2], element.get("band_id")): element.text or ""
                for element in ElementTree.fromstring(image.metadata).iter()
            }
        except ElementTree.ParseError as error:
            raise ValueError(f"its metadata file is not valid XML ({error})") from None
        band_id = str([band.code for band in SENTINEL_2.sensor.bands].index(parse_band_code(image.fields["band"])))
        divisor = float(values.get(("BOA_QUANTIFICATION_VALUE", None), values.get(("QUANTIFICATION_VALUE", None), 1e4)))
        offset = float(values.get(("BOA_ADD_OFFSET", band_id), values.get(("RADIO_ADD_OFFSET", band_id), 0)))
        if not divisor > 0:
            raise ValueError(f"its metadata file has the quantification value {divisor}")
        return RadiometricCalibration(((1 / divisor, offset / divisor),), quantity)
    if baseline := re.search(r"_N(\d{4})_R\d{3}_", image.href):
        return RadiometricCalibration(((1e-4, resolve_sentinel_2_offset(int(baseline[1]) / 100)[0]),), quantity)
    if image.fields["time"] < SENTINEL_2_OFFSET_START:
        raise ValueError(
            "its offset is -0.1 from processing baseline 04.00 and 0 before, and its MTD_MSI*.xml is missing"
        )
    return RadiometricCalibration(((1e-4, SENTINEL_2_OFFSET),), quantity)


def calibrate_earth_search(image: CalibrationInput) -> RadiometricCalibration:
    """Raise `ValueError` if the metadata does not determine the offset."""
    properties = json.loads(image.metadata or "{}").get("properties", {})
    baseline = properties.get("s2:processing_baseline")
    offset, _, is_certain = resolve_sentinel_2_offset(
        float(baseline) if baseline else None, is_removed=properties.get("earthsearch:boa_offset_applied")
    )
    if is_certain:
        return RadiometricCalibration(((1e-4, offset),), SURFACE_REFLECTANCE)
    raise ValueError("no STAC Item beside it declares whether its offset is 0 or -0.1, which `catalog` would measure")


def calibrate_landsat_level_1(image: CalibrationInput) -> RadiometricCalibration:
    """Raise `ValueError` without the MTL file, which may be text, XML or JSON."""
    values = dict(re.findall(r'([A-Z][A-Z_\d]+)[">=:\s]+(-?\d[\d.eE+-]*)', image.metadata))
    code = parse_band_code(image.fields["band"])
    sun_sine = math.sin(math.radians(float(values.get("SUN_ELEVATION", 0))))
    for prefix, divisor, quantity in (
        ("REFLECTANCE", sun_sine, TOP_OF_ATMOSPHERE_REFLECTANCE),
        ("RADIANCE", 1, "radiance"),
    ):
        gain, offset = (values.get(f"{prefix}_{term}_BAND_{code}") for term in ("MULT", "ADD"))
        if gain and offset and divisor > 0:
            return RadiometricCalibration(((float(gain) / divisor, float(offset) / divisor),), quantity)
    raise ValueError(f"no MTL file beside it has the rescaling factors of band {code}")


def calibrate_planetscope(image: CalibrationInput) -> RadiometricCalibration | None:
    factors = re.findall(r"<ps:reflectanceCoefficient>\s*([\d.eE+-]+)", image.metadata)
    if not factors and "asset" in image.fields:
        raise ValueError("it is scaled radiance, and no metadata XML beside it has the reflectance coefficients")
    if factors and len(factors) != image.band_count:
        raise ValueError(f"its metadata is for {len(factors)} bands, but the image has {image.band_count}")
    return (
        RadiometricCalibration(tuple((float(factor), 0.0) for factor in factors), TOP_OF_ATMOSPHERE_REFLECTANCE)
        if factors
        else None
    )


def calibrate_planet_composite(image: CalibrationInput) -> RadiometricCalibration | None:
    """Identify the product bundle by the order's manifest or name, since the image does not declare it."""
    if image.dtype == "uint8":
        return None
    if not re.search(r"analytic_(\db_)?sr", image.metadata or image.href):
        raise ValueError("no manifest.json declares it to be surface reflectance")
    return RadiometricCalibration((REFLECTANCE_SCALING,) * image.band_count, SURFACE_REFLECTANCE)


def calibrate_worldview(image: CalibrationInput) -> RadiometricCalibration | None:
    fields = dict(re.findall(r'(\w+) = "?([^";\n]*)"?;', image.metadata))
    bands = re.findall(
        r"(?s)BEGIN_GROUP = BAND_(\w+).*?absCalFactor = (\S+);.*?effectiveBandwidth = (\S+);", image.metadata
    )
    enhancement = fields.get("radiometricEnhancement", "Off").lower()
    if enhancement == "acomp" and image.dtype != "uint8":
        return RadiometricCalibration((REFLECTANCE_SCALING,) * image.band_count, SURFACE_REFLECTANCE)
    irradiance = dict(zip(WORLDVIEW_BANDS, WORLDVIEW_IRRADIANCE.get(fields.get("satId", ""), ()), strict=False))
    has_all_bands = len(bands) == image.band_count and all(band in irradiance for band, _, _ in bands)
    if enhancement != "off" or not has_all_bands or not {"firstLineTime", "meanSunEl"} <= fields.keys():
        return None
    day = datetime.fromisoformat(fields["firstLineTime"]).timetuple().tm_yday
    sun_distance = 1 - 0.01672 * math.cos(math.radians(0.9856 * (day - 4)))
    factor = math.pi * sun_distance**2 / math.sin(math.radians(float(fields["meanSunEl"])))
    return RadiometricCalibration(
        tuple((float(gain) / float(width) * factor / irradiance[band], 0.0) for band, gain, width in bands),
        TOP_OF_ATMOSPHERE_REFLECTANCE,
    )
