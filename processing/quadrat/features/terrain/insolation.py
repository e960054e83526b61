"""Potential insolation under a clear sky, by SAGA's model of one lumped transmittance."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import product
from typing import NamedTuple

import numpy as np

from quadrat.features.terrain.ground_sample_distance import Floats, GroundSampleDistance
from quadrat.features.terrain.pyramid import PyramidLevel
from quadrat.features.terrain.shadows import Horizon
from quadrat.features.terrain.surface import BandArrays, ElevationPatch
from quadrat.recipe.terrain import TerrainSettings

SOLAR_CONSTANT = 1.367
"""In kW/m2."""
PRESSURE_DECADES_PER_METRE = 5.4667e-5


class SolarPosition(NamedTuple):
    declination: float
    hour_angle: float
    irradiance: float
    """Above the atmosphere, in kW/m2."""

    def compute_direction(self, latitude: Floats, gsd: GroundSampleDistance) -> Floats:
        """Return the unit vector to the sun as (row axis, column axis, up), for `latitude` in degrees."""
        sine, cosine = np.sin(np.radians(latitude)), np.cos(np.radians(latitude))
        polar, meridian = np.sin(self.declination), np.cos(self.declination) * np.cos(self.hour_angle)
        east, north = -np.cos(self.declination) * np.sin(self.hour_angle), polar * cosine - meridian * sine
        down, across = (east * axis[0] + north * axis[1] for axis in (gsd.down, gsd.across))
        return np.array([down, across, polar * sine + meridian * cosine])


def compute_solar_position(day: date, hour: float) -> SolarPosition:
    """Compute the Astronomical Almanac's low-precision position at `hour` of local mean solar time."""
    days = (day - date(2000, 1, 1)).days + (hour - 12) / 24
    mean_longitude, anomaly = np.radians([280.460 + 0.9856474 * days, 357.528 + 0.9856003 * days])
    longitude = mean_longitude + np.radians(1.915 * np.sin(anomaly) + 0.020 * np.sin(2 * anomaly))
    obliquity = np.radians(23.439 - 4e-7 * days)
    right_ascension = np.arctan2(np.cos(obliquity) * np.sin(longitude), np.cos(longitude))
    hour_angle = np.radians(15 * (hour - 12)) + mean_longitude - right_ascension
    distance = 1.00014 - 0.01671 * np.cos(anomaly) - 0.00014 * np.cos(2 * anomaly)
    return SolarPosition(
        np.arcsin(np.sin(obliquity) * np.sin(longitude)), hour_angle, float(SOLAR_CONSTANT / distance**2)
    )


@dataclass(frozen=True)
class Insolation:
    settings: TerrainSettings
    levels: Sequence[PyramidLevel]
    """The pyramid for cast shadows. Empty if only diffuse insolation is requested."""

    def __call__(self, patch: ElevationPatch) -> BandArrays:
        fixed_latitude, gsd = self.settings.latitude, patch.gsd
        latitudes = gsd.get_latitudes(patch.window) if fixed_latitude is None else np.full((1, 1), fixed_latitude)
        centre_latitude = np.array(gsd.latitude if fixed_latitude is None else fixed_latitude)
        row_gradient, col_gradient = (gradient.astype(np.float32) for gradient in patch.compute_gradient())
        pressure = 10 ** (-PRESSURE_DECADES_PER_METRE * patch.get_heights())
        horizon = Horizon(self.levels, patch)

        direct, diffuse, duration = np.zeros((3, *patch.window.shape))
        days = self.settings.list_insolation_days()
        for day, hour in product(days, np.arange(0, 24, self.settings.insolation_hour_step)):
            sun = compute_solar_position(day, hour)
            down, across, up = sun.compute_direction(latitudes, gsd).astype(np.float32)
            if (up <= 0).all():
                continue
            elevation = np.arcsin(up.clip(0, 1))
            transmitted = np.exp(
                pressure * (_compute_air_mass(elevation) * np.float32(np.log(self.settings.transmittance)))
            )
            incidence = up - row_gradient * down - col_gradient * across
            is_sunlit = (
                horizon.compute_sunlit_mask(*sun.compute_direction(centre_latitude, gsd)) & (incidence > 0) & (up > 0)
            )
            direct += sun.irradiance * transmitted * incidence * is_sunlit
            diffuse += (0.271 - 0.294 * transmitted).clip(0) * (sun.irradiance * elevation)
            duration += is_sunlit

        hours = self.settings.insolation_hour_step / len(days)
        cos_slope = 1 / np.sqrt(1 + row_gradient**2 + col_gradient**2)
        direct *= hours * cos_slope
        diffuse *= hours * (1 + cos_slope) / 2
        return {
            "direct_insolation": direct,
            "diffuse_insolation": diffuse,
            "total_insolation": direct + diffuse,
            "insolation_duration": duration * hours,
        }


def _compute_air_mass(elevation: np.ndarray) -> np.ndarray:
    """Compute the relative air mass at sea level (Kasten and Young, 1989). `elevation` is in radians."""
    return 1 / (np.sin(elevation) + 0.50572 * (np.degrees(elevation) + 6.07995) ** -1.6364)
