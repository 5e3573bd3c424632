"""The registry of protein language models, and a cached loader for them."""

from functools import cache
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from respre_domain.core.errors import ModelError
from respre_domain.features import esm2
from respre_domain.features.adapter import LanguageModel, LanguageModelSpec
from respre_domain.features.devices import get_fast_dtype, has_fast_int8
from respre_domain.features.esm2_lora import AdapterWeights
from respre_domain.features.linalg import FrozenLinear
from respre_domain.features.weights import (
    FileSignature,
    find_weights,
    get_directory_name,
    get_file_digest,
)

#: To register a model family, add the `SPECS` of its adapter.
LANGUAGE_MODELS: dict[str, LanguageModelSpec] = {**esm2.SPECS}
#: The maximum chain length that every registered model accepts in a single window.
WINDOW = min(spec.window for spec in LANGUAGE_MODELS.values())


def load_language_model(
    name: str,
    device: torch.device,
    directory: Path | None = None,
    dtype: torch.dtype | None = None,
    adapters: AdapterWeights | None = None,
) -> LanguageModel:
    """Load a frozen language model. Calls with equal arguments return one instance.

    Parameters
    ----------
    name : str
        A key of `LANGUAGE_MODELS`, such as "150M".
    device : torch.device
        The device to load it on.
    directory : Path, optional
        The directory of its weights (`--esm-folder`). By default they are downloaded
        once from Hugging Face, at the pinned revision.
    dtype : torch.dtype, optional
        The dtype of its products, by default the fastest on `device`. Unless this is
        float32, the linear layers use int8 on a CPU where that is faster.
    adapters : AdapterWeights, optional
        Low-rank updates to merge into the weights, and the layers to keep.

    Returns
    -------
    LanguageModel
        In evaluation mode, with gradients disabled for its weights.

    Raises
    ------
    ModelError
        If the weights are unavailable, are corrupt, or belong to another model.
    """
    spec = LANGUAGE_MODELS[name]
    path = find_weights(spec, directory)
    int8 = dtype != torch.float32 and has_fast_int8(device)
    dtype = dtype or get_fast_dtype(device)
    try:
        return _load_model(
            spec, FileSignature.from_path(path), device, dtype, int8, adapters
        )
    except _InvalidWeightsError as error:
        raise ModelError(
            f"{path} does not contain the weights of {spec.title}, "
            f"which are expected in {get_directory_name(spec)}/"
        ) from error


def get_weights_digest(name: str, directory: Path | None = None) -> str:
    """Identify the weights that `load_language_model` would use, without loading them.

    Parameters
    ----------
    name, directory
        As for `load_language_model`. Missing weights are downloaded in the same way.

    Returns
    -------
    str
        The SHA-256 of the weights file. For the published weights, it equals
        `LANGUAGE_MODELS[name].sha256`.
    """
    path = find_weights(LANGUAGE_MODELS[name], directory)
    return get_file_digest(FileSignature.from_path(path))


class _InvalidWeightsError(Exception):
    """A weights file is corrupt, or contains another model."""


@cache
# Inference tensors would break autograd for a later caller of the cached instance.
@torch.inference_mode(False)
def _load_model(
    spec: LanguageModelSpec,
    file: FileSignature,
    device: torch.device,
    dtype: torch.dtype,
    int8: bool,
    adapters: AdapterWeights | None,
) -> LanguageModel:
    with torch.device("meta"):
        model = spec.adapter(spec)
    try:
        model.load_published(load_file(file.path))
    except (SafetensorError, KeyError, RuntimeError) as error:
        raise _InvalidWeightsError from error
    if adapters is not None:
        adapters.merge_into(model)
    model.requires_grad_(False).to(device)
    for module in model.modules():
        if isinstance(module, FrozenLinear):
            module.convert_weights(dtype, int8)
    return model.eval()
