import sys
from types import SimpleNamespace

import pytest

from quadrat.features.embedding import model
from quadrat.raster.blocks import clear_block_cache
from tests.features.embedding.fake_model import FakeEncoder, write_fake_model


@pytest.fixture
def fake_model(tmp_path, monkeypatch):
    """The directory of a model that needs no torch. `FakeEncoder.chips` records its calls."""
    monkeypatch.setattr(model, "version", lambda package: "1.0")
    monkeypatch.setitem(sys.modules, "quadrat.features.embedding.encoder", SimpleNamespace(TorchEncoder=FakeEncoder))
    monkeypatch.setattr(FakeEncoder, "chips", [])
    clear_block_cache()
    return str(write_fake_model(tmp_path / "model"))
