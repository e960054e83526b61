"""The result of the `train`, `predict` and `monitor` workflows."""

from collections.abc import Sequence
from dataclasses import dataclass

from quadrat.change.record import MapRecord
from quadrat.evaluation.experiment import Experiment
from quadrat.graph.layers import LayerGraph
from quadrat.inference.baseline_scores import BaselineScores
from quadrat.inference.legend import MapClass
from quadrat.inference.maps import MapResult
from quadrat.sampling.result import SamplingResult


@dataclass(frozen=True)
class RunResults:
    graph: LayerGraph
    """The layers that were sampled and mapped, with the resolved recipe."""
    sampling: SamplingResult | None
    """None for a prediction, which has no reference."""
    experiment: Experiment | BaselineScores
    maps: Sequence[MapResult]
    """The selected scenario's map, then those of `map.also`. Empty for `map: false`."""
    record: MapRecord | None = None
    """Set by `monitor`, and for a prediction."""
    legend: Sequence[MapClass] | None = None
    """For a prediction, the codes and colours of the run that it takes its models from."""
    predicted_from: str | None = None
    """The id of that run."""
