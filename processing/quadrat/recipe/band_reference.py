"""The `layer` and `layer.band` syntax of scenarios, feature inputs and expressions."""

from typing import NamedTuple


class BandReference(NamedTuple):
    layer: str
    band: str = ""
    """Empty if the reference selects every band of the layer."""

    @classmethod
    def parse(cls, text: str) -> BandReference:
        """Split `text` at its first dot. A band name may contain dots; a layer name may not."""
        layer, _, band = text.partition(".")
        return cls(layer, band)
