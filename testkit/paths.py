"""Locations of the development data and tools that are outside the repository."""

import os
from pathlib import Path

SHARED_DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
R_PREFIX = Path(os.environ.get("QUADRAT_PEERS", "/opt/peers-r"))
"""The conda environment with lidR and WRS2, which benchmarks/install-peers.sh creates."""
