"""A pretrained model in torch, built so that nothing in the model's files can run code.

transformers never receives a name or a path. It gets a class from `ARCHITECTURES`, that architecture's own
hyperparameters, and tensors from safetensors. Other configuration keys can name code: `auto_map`,
`attn_implementation` (a kernel on the Hub), `quantization_config` and `transformers_weights`.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
import transformers
from numpy.typing import NDArray

from quadrat.core.errors import FeatureError
from quadrat.core.formatting import format_count, format_list
from quadrat.features.embedding.model import CONFIG_FILE, WEIGHTS_FILE, ModelFiles

INPUT_SIZE = 224
"""The side in pixels that every chip is resized to, at which these architectures are pretrained."""


class Architecture(NamedTuple):
    class_name: str
    """The name in transformers."""
    image_mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    image_std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    """The normalization of a model without a preprocessor file. The defaults are ImageNet's."""
    init_options: dict[str, bool] = {}
    forward_options: dict[str, bool] = {}


ARCHITECTURES = {
    "dinov2": Architecture("Dinov2Model"),
    "dinov2_with_registers": Architecture("Dinov2WithRegistersModel"),
    "dinov3_vit": Architecture("DINOv3ViTModel"),
    "vit": Architecture(
        "ViTModel", (0.5, 0.5, 0.5), (0.5, 0.5, 0.5), {"add_pooling_layer": False}, {"interpolate_pos_encoding": True}
    ),
    "resnet": Architecture("ResNetModel", forward_options={"output_hidden_states": True}),
}
"""By `model_type`."""


class TorchEncoder:
    def __init__(self, location: str, files: ModelFiles) -> None:
        model_type = str(files.config.get("model_type"))
        if model_type not in ARCHITECTURES:
            raise FeatureError(
                f"The model {location} has model_type={model_type} in {CONFIG_FILE}. op: embedding supports "
                f"{format_list(ARCHITECTURES)}, and never runs a model's own code."
            )
        self._architecture = ARCHITECTURES[model_type]
        # torch, safetensors and transformers have no common error type for malformed files.
        try:
            self._model = _build_model(self._architecture, files)
            self._mean, self._std = (
                torch.tensor(files.preprocessor.get(key, getattr(self._architecture, key))).reshape(3, 1, 1)
                for key in ("image_mean", "image_std")
            )
            self.channel_count = self.encode_chip(np.zeros((3, INPUT_SIZE, INPUT_SIZE), np.float32)).shape[-1]
        except Exception as error:
            raise FeatureError(f"Cannot load the model {location}: {' '.join(str(error).split())}") from error
        self.parameter_count: int = self._model.num_parameters()

    def encode_chip(self, chip: NDArray[np.float32]) -> NDArray[np.float32]:
        # Rounding depends on the batch size and the thread count, so both are always 1.
        with _use_one_thread(), torch.inference_mode():
            image = torch.nn.functional.interpolate(
                torch.from_numpy(chip)[None], (INPUT_SIZE, INPUT_SIZE), mode="bicubic", antialias=True
            )
            output = self._model((image - self._mean) / self._std, **self._architecture.forward_options)
        if output.hidden_states:
            # A convolutional network's last stage is too coarse for a map.
            return output.hidden_states[-2][0].permute(1, 2, 0).numpy()
        # Class and register tokens precede the patch tokens.
        side = INPUT_SIZE // self._model.config.patch_size
        return output.last_hidden_state[0, -(side**2) :].reshape(side, side, -1).numpy()


def _build_model(architecture: Architecture, files: ModelFiles) -> Any:
    model_class = getattr(transformers, architecture.class_name)
    hyperparameters = inspect.get_annotations(model_class.config_class).keys() & files.config.keys()
    with _silence_transformers():
        model, report = model_class.from_pretrained(
            None,
            config=model_class.config_class(**{key: files.config[key] for key in hyperparameters if key[0] != "_"}),
            state_dict=safetensors.torch.load(files.weights),
            dtype=torch.float32,
            use_kernels=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            **architecture.init_options,
        )
    # transformers would initialize these at random.
    if unloaded := sorted([*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])]):
        raise ValueError(
            f"{WEIGHTS_FILE} does not match {CONFIG_FILE} in {format_count(len(unloaded), 'tensor')}, "
            f"such as {unloaded[0]}."
        )
    return model.eval()


@contextmanager
def _use_one_thread() -> Iterator[None]:
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


@contextmanager
def _silence_transformers() -> Iterator[None]:
    """Hide the progress bar, and the report of unused weights such as a classification head."""
    logging = transformers.logging
    verbosity, has_progress_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_progress_bar:
            logging.enable_progress_bar()
