"""Tests that need the extra. torch is imported only when they run, not when they are collected."""

import json
import pickle
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from quadrat.core.errors import FeatureError
from quadrat.execution.runner import ThreadRunner
from quadrat.features.embedding.model import resolve_model
from quadrat.features.embedding.tokens import load_encoder
from quadrat.raster.blocks import clear_block_cache
from testkit.rasters import make_layer, read_tiled
from tests.features.building import build_feature
from tests.support import skip_or_fail

pytestmark = pytest.mark.integration

CHIP = np.random.default_rng(0).random((3, 224, 224), np.float32)
TRANSFORMER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
CONFIGS = {
    "dinov2": TRANSFORMER,
    "dinov2_with_registers": TRANSFORMER | {"patch_size": 14},
    "dinov3_vit": TRANSFORMER | {"num_register_tokens": 4, "intermediate_size": 8},
    "vit": TRANSFORMER | {"intermediate_size": 8},
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 32], "depths": [1, 1, 1, 1]},
}


@pytest.fixture(scope="module", autouse=True)
def transformers():
    if not find_spec("transformers"):
        skip_or_fail("quadrat[embeddings]")
    import transformers

    return transformers


def save_model(transformers, directory, model_type="dinov2"):
    transformers.set_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(model_type, **CONFIGS[model_type]))
    model.save_pretrained(directory)
    return model.eval()


def encode_chip(location):
    return load_encoder(resolve_model(str(location), None)).encode_chip(CHIP)


def update_config(directory, **changes):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def compute_expected_tokens(model, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    import torch

    image = torch.tensor((CHIP - np.reshape(mean, (3, 1, 1))) / np.reshape(std, (3, 1, 1)), dtype=torch.float32)
    with torch.no_grad():
        output = model(image[None], output_hidden_states=True)
    if model.config.model_type == "resnet":
        return output.hidden_states[3][0].flatten(1).T.numpy()
    return output.last_hidden_state[0, 1 + getattr(model.config, "num_register_tokens", 0) :].numpy()


def test_default_model_equals_transformers_by_name_and_from_a_directory(transformers, tmp_path):
    from huggingface_hub import hf_hub_download

    name = "facebook/dinov2-small"
    tokens = encode_chip(name)
    assert tokens.shape == (16, 16, 384)
    expected = compute_expected_tokens(transformers.AutoModel.from_pretrained(name))
    np.testing.assert_allclose(tokens.reshape(256, 384), expected, atol=1e-3)

    model = resolve_model(name, None)
    assert resolve_model(name, model.revision) == model
    shutil.copytree(Path(hf_hub_download(name, "config.json")).parent, tmp_path / "copy")
    assert resolve_model(str(tmp_path / "copy"), None).digest == model.digest


def test_default_model_separates_textures_of_equal_brightness_on_any_thread(workspace, tmp_path):
    fine = np.random.default_rng(0).normal(size=(100, 100))
    coarse = ndimage.gaussian_filter(fine, 2)
    is_coarse = np.indices(fine.shape)[1] >= 50
    image = make_layer(np.where(is_coarse, coarse / coarse.std(), fine))
    layer = build_feature(workspace, image, op="embedding", components=8)
    pixels = layer.read()
    centroids = np.array([pixels[:, :50][:, is_coarse[:50] == value].mean(axis=1) for value in (False, True)])
    predicted = np.square(pixels[:, 50:] - centroids[..., None, None]).sum(axis=1).argmin(axis=0)
    assert (predicted == is_coarse[50:]).mean() > 0.9

    clear_block_cache()
    shutil.rmtree(tmp_path / "store/embeddings")
    np.testing.assert_array_equal(read_tiled(pickle.loads(pickle.dumps(layer)), 37), pixels)


def test_tokens_do_not_depend_on_the_callers_thread_count():
    import torch

    encoder, thread_count = load_encoder(resolve_model("facebook/dinov2-small", None)), torch.get_num_threads()
    [expected, _] = ThreadRunner(2).map("Encode", encoder.encode_chip, [CHIP, CHIP])
    torch.set_num_threads(3)
    np.testing.assert_array_equal(encoder.encode_chip(CHIP), expected)
    assert torch.get_num_threads() == 3
    torch.set_num_threads(thread_count)


@pytest.mark.parametrize("model_type", CONFIGS)
def test_architecture_equals_transformers(transformers, tmp_path, model_type):
    model, normalization = save_model(transformers, tmp_path, model_type), ([0.1, 0.2, 0.3], [0.4, 0.5, 0.6])
    document = dict(zip(("image_mean", "image_std"), normalization, strict=True))
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(document))
    np.testing.assert_allclose(
        encode_chip(tmp_path).reshape(-1, 16), compute_expected_tokens(model, *normalization), atol=1e-4
    )


class MarkerWriter:
    """Creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_model_directory_cannot_run_code(transformers, tmp_path):
    directory, marker = tmp_path / "model", tmp_path / "marker"
    expected = compute_expected_tokens(save_model(transformers, directory))
    (directory / "custom.py").write_text(f"open({str(marker)!r}, 'w').close()")
    for name in ("pytorch_model.bin", "adapter_model.bin"):
        (directory / name).write_bytes(pickle.dumps(MarkerWriter(marker)))
    update_config(
        directory,
        auto_map={"AutoConfig": "custom.Config", "AutoModel": "custom.Model"},
        transformers_weights="adapter_model.bin",
        quantization_config={"quant_method": "custom"},
        **dict.fromkeys(["attn_implementation", "_attn_implementation", "_attn_implementation_internal"], "custom"),
    )
    np.testing.assert_allclose(encode_chip(directory).reshape(-1, 16), expected, atol=1e-4)

    shutil.copy(directory / "pytorch_model.bin", directory / "model.safetensors")
    with pytest.raises(FeatureError, match="Cannot load the model"):
        encode_chip(directory)
    update_config(directory, model_type="custom")
    with pytest.raises(FeatureError, match=r"model_type=custom .* never runs a model's own code"):
        encode_chip(directory)
    (directory / "model.safetensors").unlink()
    with pytest.raises(FeatureError, match=r"has no model\.safetensors.*Pickled weights"):
        encode_chip(directory)
    assert not marker.exists()


@pytest.mark.parametrize("changes", [{"num_hidden_layers": 2}, {"hidden_size": 32}])
def test_weights_that_do_not_match_the_configuration_are_refused(transformers, tmp_path, changes):
    save_model(transformers, tmp_path)
    update_config(tmp_path, **changes)
    with pytest.raises(FeatureError, match=r"model\.safetensors does not match config\.json in \d+ tensors"):
        encode_chip(tmp_path)


def test_unavailable_hub_model_is_named(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(FeatureError, match=r"example/absent is not a directory, and its config\.json cannot be down"):
        resolve_model("example/absent", None)
