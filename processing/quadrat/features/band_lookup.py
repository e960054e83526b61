"""Resolve a formula's terms, such as `nir`, `R550` or `R600_699`, to band indices."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from quadrat.raster.layer import Band


class SpectralRegion(NamedTuple):
    """A broad band: its nominal centre and range of accepted centres in nm, and its aliases."""

    centre: float
    min_wavelength: float
    max_wavelength: float
    names: tuple[str, ...]
    sentinel_2: tuple[str, ...]


REGIONS = {
    "coastal": SpectralRegion(443, 400, 455, ("coastalblue", "aerosol"), ("b1",)),
    "blue": SpectralRegion(485, 450, 520, (), ("b2",)),
    "green": SpectralRegion(560, 520, 600, (), ("b3",)),
    "red": SpectralRegion(660, 620, 690, (), ("b4",)),
    "rededge1": SpectralRegion(705, 695, 730, ("rededge", "rededge071"), ("b5",)),
    "rededge2": SpectralRegion(740, 731, 755, ("rededge075",), ("b6",)),
    "rededge3": SpectralRegion(783, 765, 795, ("rededge078",), ("b7",)),
    "nir": SpectralRegion(842, 760, 900, ("nir1", "nearinfrared", "nir08"), ("b8", "b8a")),
    "nir08": SpectralRegion(865, 850, 880, ("narrownir",), ("b8a",)),
    "swir1": SpectralRegion(1610, 1550, 1750, ("swir16",), ("b11",)),
    "swir2": SpectralRegion(2200, 2080, 2350, ("swir22",), ("b12",)),
}
_WAVELENGTH_TERM_PATTERN = re.compile(r"r(\d{3,4})(?:_(\d{3,4}))?", re.IGNORECASE)


def find_bands(term: str, bands: Sequence[Band], tolerance: float) -> list[int]:
    """Return the indices of the bands that match `term`: one, all in a range, or none. `tolerance` is in nm."""
    if matches := find_bands_by_name(term, bands):
        return matches[:1]
    if region := REGIONS.get(term.lower()):
        normalized_names = [_normalize_band_name(band.name) for band in bands]
        aliases = (term.lower(), *region.names, *(region.sentinel_2 if _is_sentinel_2(bands) else ()))
        matches = [normalized_names.index(alias) for alias in aliases if alias in normalized_names]
        return matches[:1] or _find_nearest_band(bands, region.centre, region.min_wavelength, region.max_wavelength)
    if not (wavelength_match := _WAVELENGTH_TERM_PATTERN.fullmatch(term)):
        return []
    wavelength = int(wavelength_match[1])
    if wavelength_match[2]:
        return [
            i
            for i, band in enumerate(bands)
            if band.wavelength and wavelength <= band.wavelength < int(wavelength_match[2]) + 1
        ]
    return _find_nearest_band(bands, wavelength, wavelength - tolerance, wavelength + tolerance)


def is_term(text: str) -> bool:
    return text in REGIONS or bool(_WAVELENGTH_TERM_PATTERN.fullmatch(text))


def find_bands_by_name(name: str, bands: Sequence[Band]) -> list[int]:
    """Return the indices of the exact matches of `name`, or else of its case-insensitive matches."""
    exact = [index for index, band in enumerate(bands) if band.name == name]
    return exact or [index for index, band in enumerate(bands) if band.name.lower() == name.lower()]


def describe_term(term: str, tolerance: float) -> str:
    """Describe the band that `find_bands` searches for, for an error message."""
    if region := REGIONS.get(term):
        return f"a band named {term} or centred between {region.min_wavelength:g} and {region.max_wavelength:g} nm"
    first, _, last = term[1:].partition("_")
    return f"bands between {first} and {last} nm" if last else f"a band within {tolerance:g} nm of {first} nm"


def _find_nearest_band(bands: Sequence[Band], centre: float, min_wavelength: float, max_wavelength: float) -> list[int]:
    distances = [
        (abs(band.wavelength - centre), index)
        for index, band in enumerate(bands)
        if band.wavelength and min_wavelength <= band.wavelength <= max_wavelength
    ]
    return [min(distances)[1]] if distances else []


def _normalize_band_name(name: str) -> str:
    """Convert `Red Edge` to `rededge`, and `B04` to `b4`."""
    return re.sub(r"[\W_]|(?<=^b)0", "", name.lower())


def _is_sentinel_2(bands: Sequence[Band]) -> bool:
    """Return whether the band names are unique to Sentinel-2. Other sensors number their bands differently."""
    names = {_normalize_band_name(band.name) for band in bands}
    return not any(band.wavelength for band in bands) and (
        "b8a" in names or ({"b8", "b11"} <= names and not {"b9", "b10"} & names)
    )
