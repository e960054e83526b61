"""Convert Items to scenes: existing files with a resolved scale and offset, in a deterministic priority order."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from quadrat.core.errors import RecipeError, SourceError
from quadrat.core.formatting import format_list
from quadrat.execution.keys import compute_digest
from quadrat.recipe.catalogs import CatalogSettings
from quadrat.sources.catalog.bands import AvailableBands, has_same_host
from quadrat.sources.catalog.calibration import (
    BandScaling,
    get_declared_scaling,
    get_processing_baseline,
    get_sensor_scaling,
    measure_dark_fraction,
    verify_offset,
)
from quadrat.sources.catalog.items import StacAsset, StacItem
from quadrat.sources.catalog.scene_reader import CatalogScene, SceneFile, SceneReader
from quadrat.sources.catalog.sensors import find_asset, identify_product
from quadrat.sources.sensors import LANDSAT_4_7, SENTINEL_2, SensorProduct
from quadrat.storage.store import Store

IDENTITY_SCALING = BandScaling(1.0, 0.0, "no scale is stated, so values are as stored")


class CalibratedScene(NamedTuple):
    scene: CatalogScene
    scalings: dict[str, BandScaling]


def select_sensor(
    source: str, items: Sequence[StacItem]
) -> tuple[SensorProduct | None, list[StacItem], dict[str, str]]:
    """Return the sensor, its Items, and the reason for each excluded Item by its id.

    Landsat 4-7 and Tier 2 scenes are used only if there are no others.
    """
    excluded_reasons: dict[str, str] = {}
    exclusion_rules = {
        "Landsat 4-7 has other bands than Landsat 8/9": lambda item: identify_product(item) is LANDSAT_4_7,
        "Tier 2 scenes may be misplaced": lambda item: item.properties.get("landsat:collection_category") == "T2",
    }
    for reason, is_excluded in exclusion_rules.items():
        if retained := [item for item in items if not is_excluded(item)]:
            excluded_reasons |= {item.id: reason for item in items if is_excluded(item)}
            items = retained
    sensors = {identify_product(item): item.id for item in items}
    if len(sensors) > 1:
        descriptions = [
            f"{sensor.title if sensor else 'another sensor'} ({example})" for sensor, example in sensors.items()
        ]
        raise SourceError(
            f"'{source}' mixes {format_list(descriptions)}. Make a source of each, with `collection` or `where`."
        )
    return next(iter(sensors)), list(items), excluded_reasons


def sort_by_priority(items: Sequence[StacItem]) -> list[StacItem]:
    """Sort `items` by processing version, latest first. Older copies may cover another part of the tile."""

    def get_processing_rank(item: StacItem) -> tuple[Any, ...]:
        timestamp_keys = ("s2:generation_time", "processing:datetime", "landsat:product_generated", "created")
        timestamp = next((str(item.properties[key]) for key in timestamp_keys if key in item.properties), "")
        return get_processing_baseline(item) or 0, timestamp, item.id

    return sorted(items, key=get_processing_rank, reverse=True)


def validate_consistent_scaling(calibrated: Mapping[str, CalibratedScene]) -> None:
    """Raise if a band is scaled in some scenes and unscaled in others, since its composite would mix units."""
    for band in next(iter(calibrated.values())).scalings:
        scalings = {scene: calibrated_scene.scalings[band] for scene, calibrated_scene in calibrated.items()}
        unscaled_scenes = [scene for scene, scaling in scalings.items() if scaling == IDENTITY_SCALING]
        if unscaled_scenes and any(scaling[:2] != IDENTITY_SCALING[:2] for scaling in scalings.values()):
            raise SourceError(
                f"'{band}' has a scale in some Items, but not in {format_list(unscaled_scenes, 3)}. Give `scale`."
            )


@dataclass(frozen=True)
class SceneBuilder:
    settings: CatalogSettings
    sensor: SensorProduct | None
    available_bands: AvailableBands
    bands: Sequence[str]
    longitude: float
    reader: SceneReader
    store: Store

    def get_assets(self, item: StacItem) -> dict[str, StacAsset]:
        """Return the assets by band name, and the cloud mask by its type. The Item must be complete."""
        return {name: asset for name, asset in self._find_assets(item).items() if asset}

    def exclude_incomplete(self, items: Sequence[StacItem]) -> tuple[list[StacItem], dict[str, str]]:
        """Return the Items that have every required asset, and the reason for each other Item by its id."""
        missing_names = {
            item.id: [name for name, asset in self._find_assets(item).items() if asset is None] for item in items
        }
        if all(missing_names.values()):
            item_id, (name, *_) = min(missing_names.items(), key=lambda entry: len(entry[1]))
            hint = "Leave it out of `bands`" if name in self.bands else "Set mask: false to keep the clouds"
            raise SourceError(f"The Item '{item_id}' has no asset for '{name}'. {hint}.")
        reasons = {item_id: f"no asset for {format_list(names)}" for item_id, names in missing_names.items() if names}
        return [item for item in items if item.id not in reasons], reasons

    def _find_assets(self, item: StacItem) -> dict[str, StacAsset | None]:
        assets = {name: self.available_bands.find_asset(item, name) for name in self.bands}
        if self.sensor and self.sensor.mask_type and self.settings.mask:
            assets[self.sensor.mask_type] = find_asset(item, self.sensor.mask_type)
        return assets

    def build_file(self, item: StacItem, asset: StacAsset) -> SceneFile:
        """Fingerprint the file of `asset`. Raise `SourceError` if it is missing."""
        state = self.reader.access.get_file_state(asset.href)
        file = SceneFile(
            asset.href, state.fingerprint, bool(state.sidecars), self.settings.crs or item.get_declared_crs(asset)
        )
        if self.settings.skip_unreadable:
            self.reader.read_header(file)
        return file

    def build_scene(self, item: StacItem, files: dict[str, SceneFile]) -> CalibratedScene:
        assets = self.get_assets(item)
        scalings = self._resolve_scalings(item, {name: assets[name] for name in self.bands}, files)
        bands = {
            name: files[name]._replace(
                nodata=self._resolve_nodata(assets[name]), scale=scaling.scale, offset=scaling.offset
            )
            for name, scaling in scalings.items()
        }
        mask = self.sensor.mask_type if self.sensor and self.settings.mask else None
        return CalibratedScene(
            CatalogScene(
                item.id, item.get_solar_day(self.longitude), bands, files[mask] if mask else bands[self.bands[0]], mask
            ),
            scalings,
        )

    def _resolve_nodata(self, asset: StacAsset) -> float | None:
        if self.settings.nodata is False:
            return None
        declared = asset.bands[0].get("nodata") if self.settings.nodata is None else self.settings.nodata
        if declared is None:
            return self.sensor.nodata if self.sensor else None
        return float(declared)

    def _resolve_scalings(
        self, item: StacItem, assets: dict[str, StacAsset], files: dict[str, SceneFile]
    ) -> dict[str, BandScaling]:
        if self.sensor is None:
            scalings = {name: self._get_generic_scaling(item, asset, files[name]) for name, asset in assets.items()}
        else:
            sensor_bands = {band.name: band for band in self.sensor.bands}
            scalings = {
                name: get_sensor_scaling(item, asset, self.sensor, sensor_bands[name]) for name, asset in assets.items()
            }
        if (
            self.sensor is SENTINEL_2
            and self.settings.offset is None
            and any(scaling.offset < 0 for scaling in scalings.values())
        ):
            dark_fraction = self._get_dark_fraction(item, files)
            scalings = {name: verify_offset(scaling, dark_fraction) for name, scaling in scalings.items()}
        return {
            name: self._apply_overrides(scaling, band_index)
            for band_index, (name, scaling) in enumerate(scalings.items())
        }

    def _apply_overrides(self, scaling: BandScaling, band_index: int) -> BandScaling:
        overrides: dict[str, Any] = {}
        for key in ("scale", "offset"):
            if values := getattr(self.settings, key):
                if len(values) not in (1, len(self.bands)):
                    raise RecipeError(f"`{key}` must be one number, or one for each of {format_list(self.bands)}.")
                overrides[key] = values[band_index % len(values)]
        return scaling._replace(**overrides, reason="given in the recipe", is_certain=True) if overrides else scaling

    def _get_generic_scaling(self, item: StacItem, asset: StacAsset, file: SceneFile) -> BandScaling:
        if declared := get_declared_scaling(asset):
            return declared
        header = self.reader.read_header(file)
        if (header.scale, header.offset) != (1, 0):
            return BandScaling(header.scale, header.offset, "stated in the file")
        if "reflectance" in asset.roles and "int" in header.dtype and self.settings.scale is None:
            raise SourceError(
                f"'{asset.key}' of the Item '{item.id}' is integer reflectance, and no scale is stated. "
                "Give `scale` (and `offset`), or scale: 1 to use the raw values."
            )
        return IDENTITY_SCALING

    def _get_dark_fraction(self, item: StacItem, files: dict[str, SceneFile]) -> float:
        """Measure the red band if it is available, even if not requested: vegetation is dark in few other bands."""
        if (file := files.get("red")) is None:
            file = next(iter(files.values()))
            red = self.available_bands.find_asset(item, "red")
            if red and has_same_host(red.href, file.href):
                with suppress(SourceError):
                    file = self.build_file(item, red)
        return self.store.get_or_compute_json(
            f"scenes/{compute_digest('dark fraction', file.identity)}.json",
            lambda: self.reader.read_dataset(file, measure_dark_fraction),
        )
