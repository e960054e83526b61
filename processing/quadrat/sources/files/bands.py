"""Match bands between a source's files, and select them by the settings."""

from collections.abc import Sequence

import numpy as np

from quadrat.core.errors import RecipeError, SourceError
from quadrat.core.formatting import format_count, format_list, format_suggestion
from quadrat.raster.wavelengths import convert_to_nanometres
from quadrat.recipe.rasters import RasterSettings
from quadrat.sources.files.header import FileBand
from quadrat.sources.files.scene import FileScene
from quadrat.sources.sensors import COMMON_NAMES, parse_band_code
from quadrat.storage.redaction import redact_url

WAVELENGTH_TOLERANCE_NANOMETRES = 5
MAX_PROBED_CHUNKS = 32
MIN_PROBED_BANDS = 5


def match_bands(scenes: Sequence[FileScene]) -> tuple[list[FileBand], list[list[int]]]:
    """Return the scenes' common bands, and their indices in each scene. A band that is bad in any scene is bad."""
    first = scenes[0]
    scene_by_bands_id = {id(scene.bands): scene for scene in scenes}
    orders = {bands_id: _match_band_order(first, scene) for bands_id, scene in scene_by_bands_id.items()}
    bands = [
        band._replace(
            bad=any(scene_by_bands_id[bands_id].bands[order[index]].bad for bands_id, order in orders.items())
        )
        for index, band in enumerate(first.bands)
    ]
    return bands, [orders[id(scene.bands)] for scene in scenes]


def _match_band_order(first: FileScene, scene: FileScene) -> list[int]:
    def build_mismatch_error(reason: str) -> SourceError:
        return SourceError(
            f"{redact_url(first.pixels.href)} and {redact_url(scene.pixels.href)} cannot be mosaicked: {reason}. "
            "Narrow the path, or give each band set a separate source."
        )

    if len(first.bands) != len(scene.bands):
        raise build_mismatch_error(f"one has {format_count(len(first.bands), 'band')} and the other {len(scene.bands)}")
    names, other_names = ([band.name.lower() for band in compared.bands] for compared in (first, scene))
    index_by_name = {name: index for index, name in enumerate(other_names)}
    order = [index_by_name[name] for name in names] if set(names) == set(other_names) else list(range(len(names)))
    for band, other in zip(first.bands, (scene.bands[index] for index in order), strict=True):
        if band.wavelength and other.wavelength:
            if abs(band.wavelength - other.wavelength) > WAVELENGTH_TOLERANCE_NANOMETRES:
                raise build_mismatch_error(
                    f"band {band.number} is {band.wavelength:g} nm in one and {other.wavelength:g} nm"
                )
        elif len(names) > 1 and band.alias and other.alias and band.name.lower() != other.name.lower():
            raise build_mismatch_error(
                f"band {band.number} is '{band.name}' in one and '{other.name}' (`band_names` renames both)"
            )
    return order


def select_band_indices(name: str, bands: Sequence[FileBand], settings: RasterSettings) -> list[int]:
    """Return the indices selected by `bands` and `wavelength_range`. A bad band is selected only by name."""
    if settings.bands:
        selected_indices = _find_band_indices(name, settings.bands, bands)
    elif not (selected_indices := [index for index, band in enumerate(bands) if not band.bad]):
        raise SourceError(f"Every band of '{name}' is marked as bad. Correct `bbl` in its header, or name `bands`.")
    if not settings.wavelength_range:
        return selected_indices
    centres = {index: centre for index in selected_indices if (centre := bands[index].wavelength)}
    if not centres:
        raise RecipeError(f"'{name}' has no wavelengths, which `wavelength_range` needs. Give `wavelengths`.")
    ranges = [sorted(convert_to_nanometres(bounds) or bounds) for bounds in settings.wavelength_range]
    if indices_in_range := [
        index for index, centre in centres.items() if any(low <= centre <= high for low, high in ranges)
    ]:
        return indices_in_range
    raise RecipeError(
        f"No band of '{name}' is within `wavelength_range`. "
        f"Its bands span {min(centres.values()):g} to {max(centres.values()):g} nm."
    )


def _find_band_indices(source: str, requested_names: Sequence[str], bands: Sequence[FileBand]) -> list[int]:
    has_band_codes = any(band.alias[:1] in ("b", "B") and band.alias[1:2].isdigit() for band in bands)
    # Later entries take precedence, so `b2` selects a band named B2 even if it is the file's first.
    index_by_name = {
        **{str(band.number): index for index, band in enumerate(bands)},
        **{f"b{band.number}": index for index, band in enumerate(bands) if not has_band_codes},
        **{f"b{code}": index for index, band in enumerate(bands) if (code := parse_band_code(band.alias))},
        **{band.alias.lower(): index for index, band in enumerate(bands) if band.alias},
        **{band.name.lower(): index for index, band in enumerate(bands)},
        **{band.name: index for index, band in enumerate(bands)},
    }
    selected_indices = [index_by_name.get(name, index_by_name.get(name.lower(), -1)) for name in requested_names]
    if -1 in selected_indices:
        name = requested_names[selected_indices.index(-1)]
        hint = (
            " For names such as red and nir, set `sensor` (such as sentinel_2) or `band_names`."
            if name.lower() in COMMON_NAMES and "red" not in index_by_name
            else ""
        )
        raise RecipeError(
            f"'{source}' has no band '{name}'. {format_suggestion(name, [band.name for band in bands])}{hint}"
        )
    if len(set(selected_indices)) < len(selected_indices):
        raise RecipeError(f"`bands` of '{source}' names one band twice ({format_list(requested_names)}). Remove one.")
    return selected_indices


def find_empty_bands(
    scenes: Sequence[FileScene], orders: Sequence[Sequence[int]], selected_indices: Sequence[int]
) -> list[int]:
    """Return those of `selected_indices` whose bands are all nodata, as water-vapour bands often are.

    Spectral bands are tested on a sample of chunks. Any other band could be a cloudy date, so it is tested only if
    the sample includes every chunk.
    """
    if len(selected_indices) < MIN_PROBED_BANDS:
        return []
    scene_indices = _sample_indices(len(scenes))
    chunks = [
        (scene_index, chunk)
        for scene_index in scene_indices
        for chunk in scenes[scene_index].pixels.list_chunks(scenes[scene_index].pixels.full_window)
    ]
    is_spectrum = all(band.wavelength for band in scenes[0].bands)
    if not is_spectrum and (len(scene_indices) < len(scenes) or len(chunks) > MAX_PROBED_CHUNKS):
        return []
    empty_indices = list(selected_indices)
    for scene_index, chunk in (chunks[index] for index in _sample_indices(len(chunks))):
        nodata_masks = np.isnan(scenes[scene_index].read(chunk, [orders[scene_index][band] for band in empty_indices]))
        if not (
            empty_indices := [
                band for band, nodata_mask in zip(empty_indices, nodata_masks, strict=True) if nodata_mask.all()
            ]
        ):
            break
    return empty_indices if len(empty_indices) < len(selected_indices) else []


def _sample_indices(count: int) -> list[int]:
    """Return up to `MAX_PROBED_CHUNKS` evenly spaced indices below `count`, nearest to the middle first."""
    return sorted(
        set(np.linspace(0, count - 1, MAX_PROBED_CHUNKS).round().astype(int)), key=lambda index: abs(index - count / 2)
    )
