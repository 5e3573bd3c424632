"""The contact network: a ResNet from a precision matrix and ESM-2 to Cβ contacts."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from jaxtyping import Bool, Float, UInt8
from torch import Tensor, nn

from respre_domain.features.adapter import LanguageModel
from respre_domain.features.geometry import SECONDARY_STATES, SHAPE_CENTRES
from respre_domain.features.windows import Crop
from respre_domain.networks.language_stem import LanguageStem
from respre_domain.networks.layers import (
    SeparationEmbedding,
    add_residue_features,
    apply_mask,
    to_channels_first,
    to_channels_last,
)
from respre_domain.networks.precision_stem import PrecisionStem
from respre_domain.networks.residual_block import ResidualBlock

#: The Cβ distance thresholds that the network predicts, in Å. The first is a contact.
DISTANCES = (8.0, 6.0, 10.0, 12.0, 16.0)
#: The pair head is padded from `len(DISTANCES)` outputs to this, for tensor cores.
_PAIR_OUTPUT_COUNT = 8
_RESIDUE_OUTPUT_SIZES = [len(SECONDARY_STATES), len(SHAPE_CENTRES)]
#: ESM-2's pretrained contact head was fitted on pairs with at least this separation.
#: For closer pairs its logits reach hundreds.
_HEAD_MIN_SEPARATION = 6
_HEAD_MAX_LOGIT = 6
#: A tile is divided into this many strips, so that a strip fits in a CPU's cache.
_STRIPS_PER_TILE = 4
_MIN_STRIP_HEIGHT = 32


@dataclass(frozen=True)
class ContactSettings:
    """The architecture of a contact network. The defaults are ResPRE's."""

    channels: int = 64
    blocks: int = 22
    #: The ESM-2 size whose attention feeds the language stem, or None for no such stem.
    esm: str | None = None


class ContactLogits(NamedTuple):
    """The output of a contact network for a crop."""

    #: The logit that a pair is closer than each of `DISTANCES`.
    distances: Float[Tensor, "batch size size 5"]
    #: Logits for the residue of each row. They are computed from the map's diagonal,
    #: and are undefined for rows whose diagonal element is outside the crop.
    secondary: Float[Tensor, "batch size 3"]
    shape: Float[Tensor, "batch size 8"]


class ContactNetwork(nn.Module):
    """ResPRE's residual network, with a precision stem and an optional language stem.

    The outputs of the stems are summed. A single sequence enters the precision stem as
    an alignment of depth 1.

    Parameters
    ----------
    settings : ContactSettings
        The architecture.

    Notes
    -----
    Unlike in the paper, the blocks are dilated and use batch norm, and the network
    also predicts other distance thresholds, secondary structure and backbone shape.

    References
    ----------
    Li, Hu, Zhang, Yu and Zhang (2019), Bioinformatics 35, 4647.
    """

    def __init__(self, settings: ContactSettings) -> None:
        super().__init__()
        self.settings = settings
        channels = settings.channels
        self.separation = SeparationEmbedding(channels)
        self.precision_stem = PrecisionStem(channels)
        if settings.esm is not None:
            self.language_stem = LanguageStem(
                settings.esm, 3 * channels, channels, dropout=0.2
            )
            # ESM-2's contact head feeds both the trunk and the output. The stem's other
            # weights start small, so that adding it to a trained trunk improves the
            # predictions from the first step.
            self.head_to_pair = nn.Parameter(torch.zeros(channels))
            self.head_to_logits = nn.Parameter(torch.full((len(DISTANCES),), 0.5))
            self.language_stem.from_attention.data *= 0.05
            self.language_stem.from_hidden.weight.data *= 0.05
        self.blocks = nn.ModuleList(
            ResidualBlock(channels, dilation=2 ** (index % 4))
            for index in range(settings.blocks)
        )
        self.pair_head = nn.Conv2d(channels, _PAIR_OUTPUT_COUNT, 3, padding=1)
        self.residue_head = nn.Sequential(
            nn.Linear(channels, 128),
            nn.GELU(),
            nn.Linear(128, sum(_RESIDUE_OUTPUT_SIZES)),
        )
        self.to(memory_format=torch.channels_last)

    def compute_language_features(
        self,
        language_model: LanguageModel,
        tokens: UInt8[Tensor, "batch length"],
        crop: Crop,
    ) -> tuple[
        Float[Tensor, "batch size size channels"], Float[Tensor, "batch size size"]
    ]:
        """Run the language stem.

        Parameters
        ----------
        language_model : LanguageModel
            The model that `settings.esm` names.
        tokens : Tensor
            The sequences, from `tokenize`.
        crop : Crop
            The pairs to compute.

        Returns
        -------
        pair : Tensor
            The features to add to the output of the precision stem.
        head : Tensor
            The bounded logits of ESM-2's contact head, without its bias.
        """
        features = self.language_stem(language_model, tokens, crop)
        bounded = _HEAD_MAX_LOGIT * (features.contact_logits / _HEAD_MAX_LOGIT).tanh()
        head = bounded * (crop.separation >= _HEAD_MIN_SEPARATION)
        pair = add_residue_features(features.pair, features.single, crop)
        pair.addcmul_(head[..., None].to(pair.dtype), self.head_to_pair.to(pair.dtype))
        return pair, head

    def forward(
        self,
        pair: Float[Tensor, "batch size size channels"],
        crop: Crop,
        tile: int | None = None,
        head: Float[Tensor, "batch size size"] | None = None,
        mask: Bool[Tensor, "batch size size"] | None = None,
    ) -> ContactLogits:
        """Run the trunk and the output heads.

        Parameters
        ----------
        pair : Tensor
            The sum of the stems' outputs.
        crop : Crop
            The region of `pair`. In evaluation mode it must be on the diagonal.
        tile : int, optional
            If `pair` has more pairs than this, it is overwritten in strips, which
            requires that gradients are disabled. The result is the same, and the peak
            memory is one map instead of four.
        head : Tensor, optional
            From `compute_language_features`.
        mask : Tensor, optional
            False for padding, in a batch of chains of different lengths. A masked batch
            is never processed in strips.

        Returns
        -------
        ContactLogits
            In evaluation mode, `distances` is symmetric.
        """
        size = pair.shape[1]
        height = size
        if tile is not None and mask is None and size**2 > tile:
            height = max(_MIN_STRIP_HEIGHT, tile // _STRIPS_PER_TILE // size)
        if height < size:
            self._run_trunk_in_strips(pair, crop, height)
        else:
            pair = self._run_trunk(pair, crop, None if mask is None else mask[:, None])

        outputs = to_channels_last(self.pair_head(to_channels_first(pair)))
        distances = outputs[..., : len(DISTANCES)].float()
        if head is not None:
            distances = distances + head[..., None] * self.head_to_logits
        if not self.training:
            distances = (distances + distances.transpose(1, 2)) / 2
        residues = self.residue_head(_gather_diagonal(pair, crop)).float()
        secondary, shape = residues.split(_RESIDUE_OUTPUT_SIZES, -1)
        return ContactLogits(distances, secondary, shape)

    def _run_trunk(
        self,
        pair: Float[Tensor, "batch size size channels"],
        crop: Crop,
        mask: Bool[Tensor, "batch 1 size size"] | None,
    ) -> Float[Tensor, "batch size size channels"]:
        separation = self.separation(crop.separation).to(pair.dtype)
        image = to_channels_first(pair + separation)
        del separation
        for block in self.blocks:
            image = block(image, mask)
        return to_channels_last(apply_mask(image, mask))

    def _run_trunk_in_strips(
        self, pair: Float[Tensor, "batch size size channels"], crop: Crop, height: int
    ) -> None:
        for start in range(0, pair.shape[1], height):
            rows = slice(start, start + height)
            pair[:, rows] += self.separation(crop.separation[:, rows])
        for block in self.blocks:
            assert isinstance(block, ResidualBlock)
            block.overwrite_in_strips(to_channels_first(pair), height)

    def expand_network(self, settings: ContactSettings) -> "ContactNetwork":
        """Return a copy with the additional blocks or language stem of `settings`.

        New blocks are initialized to the identity.
        """
        network = ContactNetwork(settings)
        network.load_state_dict(self.state_dict(), strict=False)
        for block in network.blocks[len(self.blocks) :]:
            nn.init.zeros_(block.get_parameter("second_norm.weight"))
        if settings.esm and not self.settings.esm:
            # The trunk already maps this direction, a strong coupling, to a contact.
            stem = self.precision_stem
            strong_coupling = stem.from_norm + stem.from_corrected.mean(0)
            network.head_to_pair.data = 0.4 * strong_coupling.detach()
        return network

    def fuse_batch_norm(self) -> Self:
        """Merge each batch norm into its convolution, in place and for inference."""
        for block in self.eval().blocks:
            assert isinstance(block, ResidualBlock)
            block.fuse_batch_norm()
        return self


def _gather_diagonal(
    pair: Float[Tensor, "batch size size channels"], crop: Crop
) -> Float[Tensor, "batch size channels"]:
    """Return pair (i, i) for each row i, or the nearest pair inside the crop."""
    columns = (crop.rows - crop.columns[:, :1]).clamp(0, pair.shape[2] - 1)
    return pair.take_along_dim(columns[:, :, None, None], 2)[:, :, 0]
