"""Grouping of raster files: band files into scenes, and tiles or strips into mosaics."""

import os
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from odc.geo.geobox import GeoBox

from quadrat.scaffold.entries import SourceType, get_stem, has_matching_word, split_words
from quadrat.sources.dates import is_time_series, parse_datetime_from_name
from quadrat.sources.files.band_files import RED_EDGE_PATTERN, parse_product_label
from quadrat.sources.files.header import RasterHeader
from quadrat.sources.files.overlaps import (
    SAME_AREA_FRACTION,
    find_overlaps,
    is_within_duplicate_limit,
    parse_date_label,
)
from quadrat.sources.gdal import read_raster
from quadrat.sources.sensors import parse_band_label

MIN_CUBE_BANDS = 30
MASK_PATTERN = r"\w*mask|clouds?|scl|qa|udm|labels?|gt|truth|classes|classified|classification"
AMBIGUOUS_MASK_PATTERN = r"ground\w*|ref|reference|train\w*|landcover|lulc|class"
"""Names that indicate a class map only if the raster has few distinct values."""
MAX_CLASS_VALUES = 64
SAMPLE_SIZE = 128
HEIGHT_PATTERNS: dict[SourceType, str] = {
    "canopy": r"chm|ndsm|ndom|canopy",
    "surface": r"dsm|dom|mds|mns|nmpt",
    "terrain": r"dtm|dem|dgm|mdt|mnt|nmt|srtm|elev\w*|terrain",
}


class SceneFiles(NamedTuple):
    """One file, or the band files of one scene."""

    headers: Sequence[RasterHeader]
    source_type: SourceType

    @property
    def path(self) -> str:
        return self.headers[0].href

    @property
    def signature(self) -> Hashable:
        """The properties that all scenes of one mosaic have in common."""
        first = self.headers[0]
        bands = len(self.headers), len(first.bands), first.pixels.dtype
        return self.source_type, bands, str(first.crs), f"{abs(first.transform.determinant):.1e}"


def group_by_key[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def group_into_mosaics(headers: Sequence[RasterHeader]) -> list[list[SceneFiles]]:
    scenes = [
        SceneFiles(stack, "image" if len(stack) > 1 else _infer_source_type(stack[0]))
        for stack in group_by_key(headers, _get_scene_key)
    ]
    return [
        mosaic
        for compatible_scenes in group_by_key(scenes, lambda scene: scene.signature)
        for mosaic in _split_into_mosaics(compatible_scenes)
    ]


def _infer_source_type(header: RasterHeader) -> SourceType:
    names = [band.name for band in header.bands]
    stem = get_stem(header.href)
    if (has_matching_word(stem, MASK_PATTERN) and (len(names) == 1 or is_time_series(names))) or (
        has_matching_word(stem, f"{MASK_PATTERN}|{AMBIGUOUS_MASK_PATTERN}") and _is_class_map(header)
    ):
        return "mask"
    if len(names) > 1:
        return "series" if is_time_series(names) else "cube" if len(names) >= MIN_CUBE_BANDS else "image"
    if header.bands[0].color == "palette":
        return "mask"
    source_type = infer_height_type(stem, names[0], os.path.basename(os.path.dirname(header.href)))
    return source_type or ("terrain" if split_words(stem)[-1:] == ["ground"] else "image")


def _is_class_map(header: RasterHeader) -> bool:
    """Return whether a sample of the raster has at most MAX_CLASS_VALUES integer codes or colours."""
    if len(header.bands) > 4:
        return False
    shape = tuple(min(size, SAMPLE_SIZE) for size in header.pixels.shape)
    sample = read_raster(
        header.href, lambda dataset: dataset.read(out_shape=shape), sidecars=header.pixels.has_sidecars
    )
    values = np.unique(np.nan_to_num(sample.reshape(len(sample), -1)), axis=1)
    return values.shape[1] <= MAX_CLASS_VALUES and bool((values % 1 == 0).all())


def infer_height_type(*names: str) -> SourceType | None:
    """Return the elevation model type of the first of `names` that matches HEIGHT_PATTERNS."""
    return next(
        (
            source_type
            for text in names
            for source_type, pattern in HEIGHT_PATTERNS.items()
            if has_matching_word(text, pattern)
        ),
        None,
    )


def _get_scene_key(header: RasterHeader) -> Hashable:
    """Return a key common to a scene's band files: their origin, and their path without band and pixel size."""
    label = parse_product_label(os.path.basename(header.href))
    if not label or len(header.bands) > 1 or _infer_source_type(header) != "image":
        return header.href
    band = (
        r"b(and)?[ _]?\d\d?a?"
        if parse_band_label(os.path.basename(header.href))
        else rf"{RED_EDGE_PATTERN}([ _-]?[123]\b)?|near[\W_]*infra[\W_]*red|{label}"
    )
    name = re.sub(rf"(?i){band}|_\d0m\b", "", os.path.basename(header.href))
    return os.path.dirname(header.href), name, header.transform * (0, 0)


def _split_into_mosaics(scenes: list[SceneFiles]) -> list[list[SceneFiles]]:
    """Split `scenes` by the first key on which they differ, until no two in a group have the same extent."""
    if _is_one_image(scenes):
        return [scenes]
    key_functions: list[Callable[[SceneFiles], Hashable]] = [
        lambda scene: parse_datetime_from_name(os.path.basename(scene.path)),
        lambda scene: re.sub(r"\d", "", scene.path),
        lambda scene: os.path.dirname(scene.path),
        lambda scene: tuple(re.findall(r"(?<!\d)(?:19|20)\d\d(?!\d)", get_stem(scene.path))),
        lambda scene: scene.path,
    ]
    groups = next(groups for key_function in key_functions if len(groups := group_by_key(scenes, key_function)) > 1)
    return [mosaic for group in groups for mosaic in _split_into_mosaics(group)]


def _is_one_image(scenes: Sequence[SceneFiles]) -> bool:
    """Return whether no two `scenes` have the same extent, apart from a few duplicate tiles."""
    grids = [GeoBox(scene.headers[0].pixels.shape, scene.headers[0].transform, None) for scene in scenes]
    duplicates = set()
    for overlap in find_overlaps(grids, SAME_AREA_FRACTION):
        if overlap.fraction_of_larger > SAME_AREA_FRACTION:
            paths = scenes[overlap.first_index].path, scenes[overlap.second_index].path
            duplicates.add(overlap.second_index)
            is_same_date = len(set(map(parse_date_label, paths))) == 1
            if not (is_same_date and is_within_duplicate_limit(len(duplicates), len(scenes))):
                return False
    return True
