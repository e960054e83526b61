"""Ensemble voting: from rows of feature values, for pixels or polygons, to the map's output layers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from quadrat.execution.keys import compute_digest
from quadrat.inference.applicability import ApplicabilityModel
from quadrat.inference.ensemble import Ensemble, VoterMask
from quadrat.inference.gaps import NO_GAP
from quadrat.inference.holdout import compute_outline_digests
from quadrat.raster.tiles import (
    CAUSE_LAYER,
    FIRST_GAP,
    MAP_NODATA,
    VALUE_BAND_COUNT,
    VALUE_LAYER,
    encode_causes,
    encode_floats,
)
from quadrat.sampling.table import FeatureColumn


@dataclass(frozen=True)
class EnsemblePredictor:
    ensemble: Ensemble
    applicability: ApplicabilityModel | None = None
    include_votes: bool = False
    include_probabilities: bool = False

    @property
    def key(self) -> str:
        return compute_digest(self.ensemble.key, self.applicability and self.applicability.key, self.output_layers)

    @property
    def columns(self) -> tuple[FeatureColumn, ...]:
        return self.ensemble.columns

    @property
    def classes(self) -> tuple[str, ...]:
        return self.ensemble.classes

    @property
    def output_layers(self) -> dict[str, int]:
        class_count = len(self.ensemble.classes)
        band_counts = {
            "classes": 1,
            "agreement": 1,
            "applicability": int(self.applicability is not None),
            "votes": class_count * self.include_votes,
            "probabilities": class_count * self.include_probabilities,
            CAUSE_LAYER: 2,
        }
        return {name: band_count for name, band_count in band_counts.items() if band_count}

    def predict(self, values: NDArray[np.float32], voter_mask: VoterMask = None) -> dict[str, NDArray[np.uint8]]:
        """Return each of `output_layers`, shaped (band, row). A row with a forbidden gap is MAP_NODATA."""
        layers = {
            name: np.full((count, values.shape[1]), MAP_NODATA, np.uint8) for name, count in self.output_layers.items()
        }
        valid_rows: slice | NDArray[np.bool_] = slice(None)
        if gaps := self.ensemble.permitted_gaps:
            gap_columns = gaps.find_violations(values)
            if (gap_mask := gap_columns != NO_GAP).any():
                layers[CAUSE_LAYER][:, gap_mask] = encode_causes(FIRST_GAP + gap_columns[gap_mask])
                if gap_mask.all():
                    return layers
                valid_rows = ~gap_mask
                values = values.compress(valid_rows, axis=1)
        for name, layer in self._predict_layers(values, _select_rows(voter_mask, valid_rows)).items():
            layers[name][:, valid_rows] = layer
        return layers

    def predict_held_out(
        self, values: NDArray[np.float32], geometries: np.ndarray, hides_plots: bool
    ) -> dict[str, NDArray[np.uint8]]:
        """Predict each row with the models that held out its geometry, which is in its file's CRS."""
        if not (holdout := self.ensemble.holdout):
            return self.predict(values)
        layers = self.predict(values, holdout.select_voters(compute_outline_digests(geometries)))
        for name in layers.keys() & {"agreement", "votes"} if hides_plots else ():
            layers[name] = holdout.round_percentages(layers[name])
        return layers

    def _predict_layers(self, values: NDArray[np.float32], voter_mask: VoterMask) -> dict[str, np.ndarray]:
        ensemble, layers = self.ensemble, {}
        if self.include_probabilities:
            votes, probabilities = ensemble.predict_votes_and_probabilities(values, voter_mask)
            layers["probabilities"] = np.rint(probabilities * 100)
        else:
            votes = ensemble.predict_votes(values, voter_mask)
        classes, max_votes = votes.argmax(axis=0), votes.max(axis=0)
        if ensemble.tie_break == "mean_probability":
            leading = votes == max_votes
            if len(tied_rows := np.flatnonzero(leading.sum(axis=0, dtype=np.uint8) > 1)):
                _, tied_probabilities = ensemble.predict_votes_and_probabilities(
                    values.take(tied_rows, 1), _select_rows(voter_mask, tied_rows)
                )
                classes[tied_rows] = np.where(leading[:, tied_rows], tied_probabilities, -1).argmax(axis=0)

        def convert_to_percent(counts: np.ndarray) -> np.ndarray:
            if voter_mask is not None:
                return np.rint(counts * 100.0 / voter_mask.sum(axis=0))
            return np.rint(np.arange(len(ensemble.paths) + 1) * 100 / len(ensemble.paths)).astype(np.uint8)[counts]

        layers |= {"classes": classes, "agreement": convert_to_percent(max_votes)}
        if self.applicability:
            layers["applicability"] = self.applicability.compute_mask(values)
        if self.include_votes:
            layers["votes"] = convert_to_percent(votes)
        return layers


class RegressionPredictor(EnsemblePredictor):
    """Averages the models' values instead of counting their votes."""

    @property
    def output_layers(self) -> dict[str, int]:
        layers = {name: count for name, count in super().output_layers.items() if name != "agreement"}
        return layers | {VALUE_LAYER: VALUE_BAND_COUNT}

    def _predict_layers(self, values: NDArray[np.float32], voter_mask: VoterMask) -> dict[str, np.ndarray]:
        return {
            "classes": np.zeros(values.shape[1], np.uint8),
            VALUE_LAYER: encode_floats(self.ensemble.predict_values(values, voter_mask)),
        } | ({"applicability": self.applicability.compute_mask(values)} if self.applicability else {})


def _select_rows(voter_mask: VoterMask, rows: slice | np.ndarray) -> VoterMask:
    return None if voter_mask is None else voter_mask[:, rows]
