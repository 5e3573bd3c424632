"""Public torch modules: from an alignment to contact logits, and on to domains.

The names in `__all__` are stable across releases. `docs/nn.md` has examples.
"""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from respre_domain.core.alphabet import AMINO_ACIDS
from respre_domain.core.errors import ModelError
from respre_domain.core.options import Method
from respre_domain.features import adapter, precision
from respre_domain.features.devices import use_full_precision
from respre_domain.features.language_model import LANGUAGE_MODELS
from respre_domain.formats.readers.alignment import read_alignment
from respre_domain.formats.text import prefix_errors
from respre_domain.inference.model_directory import open_model
from respre_domain.inference.roles import CONTACT, CONTACT_ESM
from respre_domain.inference.shipped_models import (
    find_shipped_network,
    get_shipped_settings,
)
from respre_domain.methods import fuscore
from respre_domain.methods.fuscore import FUscoreSettings
from respre_domain.networks.batching import TILE_PAIRS
from respre_domain.networks.checkpoint import load_checkpoint, save_checkpoint
from respre_domain.networks.contact import ContactNetwork, ContactSettings
from respre_domain.networks.contact_model import ContactPipeline

__all__ = [
    "ALPHABET",
    "PADDING",
    "FUscore",
    "FUscoreSettings",
    "ResPRE",
    "compute_precision_features",
    "load_msa",
    "pad_msas",
]

#: The character of each token. The last is a gap or a non-standard residue.
ALPHABET = AMINO_ACIDS + "-"
#: The token in the rows and columns that `pad_msas` adds.
PADDING = precision.PADDING

#: Finite, so that a masked loss is never NaN. Its probability is below 1e-13.
_PADDING_LOGIT = -30.0
#: The language model's token for each alignment token.
_SEQUENCE_TOKENS = torch.tensor(
    [*(AMINO_ACIDS + "X").encode(), adapter.PADDING], dtype=torch.uint8
)


def load_msa(path: str | PathLike[str], query: str | None = None) -> Tensor:
    """Read an alignment as `predict` does.

    Parameters
    ----------
    path : str or PathLike
        An alignment in any format that `predict` accepts, optionally compressed.
    query : str, optional
        The name of the query's row, or its number from 1. By default, the first row.

    Returns
    -------
    Tensor of shape (depth, L), uint8
        Indices into `ALPHABET`, with the query first. Insertions and duplicate rows are
        removed, and a deeper alignment is subsampled to 3,072 rows.

    Raises
    ------
    InputError
        If the file cannot be read, or is not a protein alignment.
    """
    with prefix_errors(Path(path)):
        _, alignment = read_alignment(Path(path), query)
    return torch.from_numpy(alignment.tokens)


def pad_msas(msas: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Stack alignments of different depths and lengths into a batch.

    Parameters
    ----------
    msas : sequence of Tensor of shape (depth, L)
        Alignments from `load_msa`, on one device.

    Returns
    -------
    msa : Tensor of shape (batch, max depth, max L), uint8
        Filled with `PADDING` after each alignment's last row and column.
    lengths : Tensor of shape (batch,), int64
        The length of each alignment. Both results are on the device of `msas`.
    """
    shapes = [tuple(msa.shape) for msa in msas]
    if not shapes or any(len(shape) != 2 for shape in shapes):
        raise ValueError(f"msas must be tensors of shape (depth, L), got {shapes}")
    batch = precision.pad_alignments([msa.numpy(force=True) for msa in msas])
    lengths = torch.tensor([length for _, length in shapes])
    return batch.to(msas[0].device), lengths.to(msas[0].device)


def compute_precision_features(msa: Tensor) -> Tensor:
    """Compute ResPRE's input features: the ridge-regularized inverse covariance.

    Parameters
    ----------
    msa : integer Tensor of shape (batch, depth, L)
        Alignments from `load_msa` or `pad_msas`, on any device.

    Returns
    -------
    Tensor of shape (batch, L, L, 441), float32
        Channel 21 a + b of pair (i, j) couples token a in column i to token b in column
        j. It is 0 for padding. Autocast and TF32 settings do not affect the values.

    Raises
    ------
    ValueError
        If `msa` has the wrong shape or dtype, or a token is out of range.
    """
    msa = _validate_msa(msa)
    with use_full_precision(msa.device):
        features = precision.compute_precision_matrix(msa).to_dense()
    return features.masked_fill_(~_get_pair_mask(msa)[..., None], 0)


class ResPRE(ContactPipeline):
    """The contact predictor: alignment → precision matrix → ResNet → contact logits.

    The constructor creates an untrained model. `from_pretrained` loads a trained one.

    Parameters
    ----------
    channels, blocks : int
        The width of the ResNet, and its number of residual blocks.
    esm : str, optional
        A size of ESM-2, such as "150M", whose features of the query are a second input.
        ESM-2 stays frozen, and is not in `parameters()` or `state_dict()`.
    esm_folder : str or PathLike, optional
        The directory of ESM-2's weights, by default the Hugging Face cache.
    """

    def __init__(
        self,
        channels: int = 64,
        blocks: int = 22,
        esm: str | None = None,
        esm_folder: str | PathLike[str] | None = None,
    ) -> None:
        if esm is not None and esm not in LANGUAGE_MODELS:
            raise ValueError(f"esm must be in {list(LANGUAGE_MODELS)}, got {esm!r}")
        super().__init__(
            ContactNetwork(ContactSettings(channels, blocks, esm)),
            None if esm_folder is None else Path(esm_folder),
            esm_dtype=torch.float32,
        )

    @classmethod
    def from_pretrained(
        cls,
        model: str | PathLike[str] = "respre",
        esm_folder: str | PathLike[str] | None = None,
    ) -> Self:
        """Load a trained model on the CPU, in float32 and in evaluation mode.

        Parameters
        ----------
        model : str or PathLike
            "respre", or "respre-150M" and so on for a model that also uses ESM-2; or
            the path of a model directory or a `.safetensors` checkpoint.
        esm_folder : str or PathLike, optional
            The directory of ESM-2's weights, by default the Hugging Face cache.

        Raises
        ------
        ModelError
            If `model` does not exist, or does not contain exactly one contact network.
        """
        shipped_path = find_shipped_network(model) if isinstance(model, str) else None
        path = shipped_path or Path(model)
        if not path.exists():
            raise ModelError(
                f"{model}: no such file or directory, and not the name of a shipped "
                'model such as "respre" or "respre-150M"'
            )
        files = open_model(path).networks
        paths = [file.path for file in files if file.role in (CONTACT, CONTACT_ESM)]
        if len(paths) != 1:
            raise ModelError(
                f"{model}: expected one contact network, found the networks "
                f"{[file.role for file in files]}"
            )
        network = load_checkpoint(paths[0])
        assert isinstance(network, ContactNetwork)
        # The meta device skips the initialization, which would use random numbers.
        with torch.device("meta"):
            instance = cls(esm_folder=esm_folder)
        instance.network = network
        return instance.eval()

    def save(self, path: str | PathLike[str]) -> None:
        """Write a checkpoint to `path`, for `from_pretrained` or `--checkpoint`."""
        save_checkpoint(self.network, Path(path))

    def forward(self, msa: Tensor) -> Tensor:
        """Predict contact logits.

        Parameters
        ----------
        msa : integer Tensor of shape (batch, depth, L)
            Alignments from `load_msa` or `pad_msas`, on the model's device.

        Returns
        -------
        Tensor of shape (batch, L, L), float32
            The symmetric logits that two residues' Cβ atoms are within 8 Å. Pairs with
            padding have the logit −30.

        Raises
        ------
        ValueError
            If `msa` has the wrong shape or dtype, or a token is out of range.
        """
        msa = _validate_msa(msa)
        tokens = _SEQUENCE_TOKENS.to(msa.device)[msa[:, 0].long()]
        mask = _get_pair_mask(msa)
        # Tiles overwrite activations, and would change batch norm's statistics.
        is_tiled = not (self.training or torch.is_grad_enabled())
        tile = TILE_PAIRS.get(msa.device.type) if is_tiled else None
        outputs, _ = self.compute_logits(msa, tokens, tile, is_padded=not mask.all())
        logits = outputs.distances[..., 0]
        return ((logits + logits.mT) / 2).masked_fill(~mask, _PADDING_LOGIT)


class FUscore(fuscore.FUscore):
    """Splits a batch of contact probabilities into domains, on their device.

    Calling it takes `probabilities` of shape (batch, L, L) and optional `lengths`, and
    returns a list of `Domains`. It has no parameters, and is not differentiable.

    Parameters
    ----------
    settings : FUscoreSettings, optional
        By default, the settings that `predict` uses for predicted contact maps.
    """

    def __init__(self, settings: FUscoreSettings | None = None) -> None:
        super().__init__(settings or get_shipped_settings(Method.FUPRED, "predicted"))


def _validate_msa(msa: Tensor) -> Tensor:
    """Return `msa` as uint8, or raise `ValueError` if it is not a batch of tokens."""
    if not isinstance(msa, Tensor):
        raise TypeError(f"msa must be a Tensor, got {type(msa).__name__}")
    if msa.ndim != 3 or msa.numel() == 0:
        advice = "; use msa[None] for a single alignment" if msa.ndim == 2 else ""
        raise ValueError(
            "msa must have a non-empty shape (batch, depth, L), "
            f"got {tuple(msa.shape)}{advice}"
        )
    if msa.is_floating_point() or msa.dtype == torch.bool:
        raise ValueError(f"msa must contain integer tokens, got dtype {msa.dtype}")
    minimum, maximum = torch.stack(msa.aminmax()).tolist()
    if minimum < 0 or maximum > PADDING:
        raise ValueError(
            f"msa tokens must be from 0 to {PADDING}, got {minimum} to {maximum}"
        )
    is_token = msa != PADDING
    rectangle = is_token[:, :, :1] & is_token[:, :1].cummin(2).values
    if not (is_token[:, 0, 0].all() & (is_token == rectangle).all()):
        raise ValueError(
            f"msa may contain PADDING ({PADDING}) only as whole rows after the query "
            f"and as whole trailing columns; a gap is {ALPHABET.index('-')}"
        )
    return msa.to(torch.uint8)


def _get_pair_mask(msa: Tensor) -> Tensor:
    """Return the (batch, L, L) mask that is False for pairs with a padding column."""
    is_residue = msa[:, 0] != PADDING
    return is_residue[:, :, None] & is_residue[:, None]
