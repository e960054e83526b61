"""Sensors' bands, and their suppliers' products, shared by file and catalogue sources."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Literal, NamedTuple

CloudMaskType = Literal["scl", "qa_pixel", "fmask", "classi", "udm2", "udm", "binary"]
ScaleOffset = tuple[float, float]

OPTIONAL_BANDS = {"coastal", "nir09", "cirrus", "pan", "lwir11", "lwir12"}
"""Atmospheric, thermal and panchromatic bands, which are not selected by default."""
BAND_CODE_PATTERN = re.compile(r"(?i)(?:^|[\W_])b(?:and)?[ _]?(\d\d?a?)(?:$|[\W_])")


class SensorBand(NamedTuple):
    code: str
    name: str
    wavelength: float | None
    """The nominal centre in nanometres."""
    aliases: tuple[str, ...] = ()


class Sensor(NamedTuple):
    bands: tuple[SensorBand, ...]
    band_orders: tuple[str, ...] = ()
    """The band codes of multi-band files without band names, one entry for each band count."""
    has_band_numbers: bool = True
    """False if each product numbers its bands from 1, so that `B3` identifies no band."""

    def find_band(self, name: str) -> SensorBand | None:
        """Return the band with this common name, alias or band number."""
        key = normalize_band_name(name)
        return next(
            (
                band
                for band in self.bands
                if key in (band.name, *band.aliases) or (self.has_band_numbers and key == f"b{band.code}")
            ),
            None,
        )

    def match_bands(self, names: Sequence[str]) -> list[SensorBand | None] | None:
        """Return the band for each of a file's band `names`, by name or else by band order; None if neither applies."""
        matches = [self.find_band(name) or self.find_band(parse_band_label(name)) for name in names]
        order = next((order.split() for order in self.band_orders if len(order.split()) == len(names)), None)
        if any(matches) and (self.has_band_numbers or all(matches) or not order):
            return matches
        band_by_code = {band.code: band for band in self.bands}
        return [band_by_code[code] for code in order] if order else None


def _define_bands(*rows: tuple[str, str, float | None], **aliases: tuple[str, ...]) -> tuple[SensorBand, ...]:
    aliases = {"swir16": ("swir1",), "swir22": ("swir2",), "lwir11": ("lwir", "thermal")} | aliases
    return tuple(SensorBand(code, name, wavelength, aliases.get(name, ())) for code, name, wavelength in rows)


# fmt: off
SENSORS = {
    "sentinel_2": Sensor(_define_bands(
        ("1", "coastal", 443), ("2", "blue", 490), ("3", "green", 560), ("4", "red", 665), ("5", "rededge1", 704),
        ("6", "rededge2", 740), ("7", "rededge3", 783), ("8", "nir", 842), ("8a", "nir08", 865), ("9", "nir09", 945),
        ("10", "cirrus", 1374), ("11", "swir16", 1610), ("12", "swir22", 2190),
    ), ("1 2 3 4 5 6 7 8 8a 9 10 11 12", "1 2 3 4 5 6 7 8 8a 9 11 12")),
    "landsat": Sensor(_define_bands(
        ("1", "coastal", 443), ("2", "blue", 482), ("3", "green", 561), ("4", "red", 655), ("5", "nir", 865),
        ("6", "swir16", 1609), ("7", "swir22", 2201), ("8", "pan", 590), ("9", "cirrus", 1373),
        ("10", "lwir11", 10895), ("11", "lwir12", 12005), nir=("nir08",),
    ), ("1 2 3 4 5 6 7", "2 3 4 5 6 7")),
    "landsat_7": Sensor(_define_bands(
        ("1", "blue", 485), ("2", "green", 560), ("3", "red", 660), ("4", "nir", 835), ("5", "swir16", 1650),
        ("6", "lwir11", 11450), ("7", "swir22", 2215), ("8", "pan", 710), nir=("nir08",),
    ), ("1 2 3 4 5 6 7", "1 2 3 4 5 7")),
    "planetscope": Sensor(_define_bands(
        ("1", "coastal", 443), ("2", "blue", 490), ("3", "green1", 531), ("4", "green", 565), ("5", "yellow", 610),
        ("6", "red", 665), ("7", "rededge", 705), ("8", "nir", 865),
    ), ("1 2 3 4 5 6 7 8", "2 4 6 8"), has_band_numbers=False),
    "worldview": Sensor(_define_bands(
        ("1", "coastal", 425), ("2", "blue", 480), ("3", "green", 545), ("4", "yellow", 605), ("5", "red", 660),
        ("6", "rededge", 725), ("7", "nir", 833), ("8", "nir09", 950),
    ), ("1 2 3 4 5 6 7 8", "2 3 5 7"), has_band_numbers=False),
    # The wavelengths depend on the camera.
    "drone": Sensor(_define_bands(
        ("1", "blue", None), ("2", "green", None), ("3", "red", None), ("4", "rededge", None), ("5", "nir", None),
        ("6", "pan", None), ("7", "lwir11", None), rededge=("re",), nir=("nearinfrared",), pan=("panchro",),
    ), has_band_numbers=False),
}
# fmt: on
COMMON_NAMES = {band.name for sensor in SENSORS.values() for band in sensor.bands}


class SensorProduct(NamedTuple):
    """A sensor's data at one processing level."""

    title: str
    sensor_name: str | None
    nodata: float | None = 0
    mask_type: CloudMaskType | None = None
    scaling: ScaleOffset | None = None
    """The scale and offset of the specification, if it fixes them."""
    scaling_by_band: Mapping[str, ScaleOffset] = {}
    absent_bands: tuple[str, ...] = ()

    @property
    def sensor(self) -> Sensor:
        return SENSORS.get(self.sensor_name or "", Sensor(()))

    @property
    def bands(self) -> list[SensorBand]:
        return [band for band in self.sensor.bands if band.name not in self.absent_bands]

    def find_band(self, name: str) -> SensorBand | None:
        band = self.sensor.find_band(name)
        return band if band and band.name not in self.absent_bands else None

    def get_scaling(self, band_name: str) -> ScaleOffset | None:
        return self.scaling_by_band.get(band_name, self.scaling)

    def __hash__(self) -> int:
        return hash(self.title)


REFLECTANCE_SCALING = (1e-4, 0.0)
SENTINEL_2_OFFSET = -0.1
SENTINEL_2_OFFSET_BASELINE = 4.0
"""The first processing baseline with `SENTINEL_2_OFFSET`."""

SENTINEL_2 = SensorProduct("Sentinel-2 L2A", "sentinel_2", 0, "scl", REFLECTANCE_SCALING, absent_bands=("cirrus",))
LANDSAT_8_9 = SensorProduct(
    "Landsat 8/9 C2 L2",
    "landsat",
    mask_type="qa_pixel",
    scaling=(2.75e-5, -0.2),
    scaling_by_band={"lwir11": (0.00341802, 149.0)},
    absent_bands=("pan", "cirrus", "lwir12"),
)
LANDSAT_4_7 = LANDSAT_8_9._replace(title="Landsat 4-7 C2 L2", sensor_name="landsat_7")
HLS_S30 = SensorProduct("HLS S30", "sentinel_2", -9999, "fmask", REFLECTANCE_SCALING)
HLS_L30 = HLS_S30._replace(
    title="HLS L30",
    sensor_name="landsat",
    scaling_by_band=dict.fromkeys(("lwir11", "lwir12"), (0.01, 0.0)),
    absent_bands=("pan",),
)


def resolve_sentinel_2_offset(baseline: float | None, is_removed: bool | None = None) -> tuple[float, str, bool]:
    """Return the offset, the reason, and whether it is certain. `is_removed` is `earthsearch:boa_offset_applied`."""
    if is_removed:
        return 0.0, "Earth Search has already taken the offset out of the pixels", True
    if baseline is None:
        return SENTINEL_2_OFFSET, "the Item gives no baseline", False
    if baseline < SENTINEL_2_OFFSET_BASELINE:
        return 0.0, f"baseline {baseline:05.2f} has no offset", True
    if is_removed is False:
        return SENTINEL_2_OFFSET, "Earth Search's flag does not tell", False
    return SENTINEL_2_OFFSET, f"baseline {baseline:05.2f} has the offset", True


@cache
def normalize_band_name(name: str) -> str:
    """Return `b4` for B04, B04_10m and SR_B4.TIF, and `rededge1` for red_edge_1."""
    bare_name = re.sub(r"^s[rt]_|_\d0m$|\.tif$", "", name.lower())
    return re.sub(r"^b0", "b", re.sub(r"[\W_]", "", bare_name))


def parse_band_label(text: str) -> str:
    """Return `B04` for `b04` or `T33TWL_B04_10m.jp2`, and an empty string if `text` has no band number."""
    codes = BAND_CODE_PATTERN.findall(text)
    return f"B{codes[-1].upper()}" if codes else ""


def parse_band_code(text: str) -> str:
    """Return `4` for `B4`, `b04` or `SR_B4`."""
    return parse_band_label(text)[1:].lower().lstrip("0")
