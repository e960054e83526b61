"""A NumPy replacement for a vision transformer, for the tests that do not need torch."""

import numpy as np

TOKEN_COUNT = 4
"""Along each side of a chip."""


def write_fake_model(directory, seed=0):
    directory.mkdir(exist_ok=True)
    (directory / "config.json").write_text('{"model_type": "fake"}')
    (directory / "model.safetensors").write_text(str(seed))
    return directory


class FakeEncoder:
    """Like a transformer's, each token depends on its own patch, on the whole chip and on its position."""

    channel_count, parameter_count = 24, 20_000_000
    chips = []

    def __init__(self, location, files):
        self.seed = int(files.weights)

    def encode_chip(self, chip):
        self.chips.append(chip)
        rng, side = np.random.default_rng(self.seed), chip.shape[1] // TOKEN_COUNT
        patches = chip.reshape(3, TOKEN_COUNT, side, TOKEN_COUNT, side).mean(axis=(2, 4)).transpose(1, 2, 0)
        local = patches @ rng.normal(size=(3, self.channel_count))
        context = patches.ravel() @ rng.normal(0, 0.3, (patches.size, self.channel_count))
        return (local + context + rng.normal(size=local.shape)).astype(np.float32)
