"""The domain network: same-domain, boundary and in-domain logits from ESM-2.

Pair features are pooled into cells of four residues. Boundaries are per residue.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from einops import einsum, rearrange
from jaxtyping import Float, UInt8
from torch import Tensor, nn
from torch.nn import functional

from respre_domain.core.errors import InputError
from respre_domain.core.tracks import TRACKS
from respre_domain.features.adapter import LanguageModel, get_residue_mask
from respre_domain.features.attention import AttentionMaps
from respre_domain.features.esm2_lora import Esm2Adapters, TrainableEsm2, select_layers
from respre_domain.features.geometry import SECONDARY_STATES, SHAPE_CENTRES
from respre_domain.features.language_model import (
    LANGUAGE_MODELS,
    WINDOW,
    load_language_model,
)
from respre_domain.networks.cells import (
    CELL,
    count_cells,
    get_cell_pair_mask,
    pool_pairs,
    pool_residues,
)
from respre_domain.networks.language_stem import AttentionProjection, LanguageStem
from respre_domain.networks.layers import (
    ResidueBlock,
    SeparationEmbedding,
    to_channels_first,
    to_channels_last,
)

#: `near` is the probability of a boundary within this many residues.
NEAR_RADIUS = 2
#: The logits of ESM-2's pretrained contact head, without its bias, at which a weak and
#: a strong contact have probability 0.5.
_CONTACT_LEVELS = (3.0, 5.0)
#: Input contacts are used only between cells at least this far apart. Every chain has
#: closer contacts, and contact files omit them.
_MIN_CELL_SEPARATION = 3
_ROUTE_HEADS, _ROUTE_CHANNELS = 8, 4
_TRACK_WIDTH, _TRACK_DILATIONS = 48, (1, 3, 9, 2)
#: The sizes of `boundary`, `near`, `in_domain`, `secondary` and `shape`.
_RESIDUE_OUTPUTS = [2, 2, 1, len(SECONDARY_STATES), len(SHAPE_CENTRES)]
#: Added to the logits, so that an untrained network predicts about the base rates.
_BOUNDARY_BIAS, _TOUCHING_BIAS, _IN_DOMAIN_BIAS, _TRACK_BIAS = -4, -3, 2, -2.5
#: Subtracted from the scores of padding, so that a softmax gives it no weight.
_MASK_PENALTY = 1e4


@dataclass(frozen=True)
class DomainSettings:
    """The architecture of a domain network, which its checkpoint records."""

    esm: str = "150M"
    #: The number of features per residue, and per pair of cells.
    width: int = 192
    channels: int = 64
    blocks: int = 10
    dropout: float = 0.2
    #: Whether it also predicts signal peptides, membrane segments and disorder.
    tracks: bool = False
    #: The maximum window length. ESM-2 was trained on 1,022 residues, but its positions
    #: are relative, and its contacts are as accurate in chains twice as long.
    window: int = WINDOW
    #: The rank of the LoRA adapters on ESM-2, or None for the published weights.
    adapter_rank: int | None = None
    #: The number of ESM-2 layers to run (see `select_layers`), or None for all.
    esm_depth: int | None = None


class EsmFeatures(NamedTuple):
    """The outputs of ESM-2 that the network uses, with pair maps pooled into cells."""

    attention: Float[Tensor, "layers batch heads cells cells"]
    hidden: Float[Tensor, "batch length hidden"]
    #: ESM-2's weak and strong contacts.
    contacts: Float[Tensor, "batch 2 cells cells"]


class DomainEmbeddings(NamedTuple):
    """The input features of the trunk, which do not depend on input contacts."""

    single: Float[Tensor, "batch length width"]
    pair: Float[Tensor, "batch cells cells channels"]
    mask: Float[Tensor, "batch length"]
    #: As in `DomainLogits`.
    tracks: Float[Tensor, "batch length tracks"]


class DomainLogits(NamedTuple):
    """What a domain network predicts.

    An axis of 2 holds CATH's and SCOP's definition of a domain. Boundary i lies before
    residue i.
    """

    #: Whether two cells are in the same domain.
    same: Float[Tensor, "batch cells cells 2"]
    #: Whether two cells are in contact, an auxiliary training target.
    touching: Float[Tensor, "batch cells cells"]
    #: The expected DBD score of a cut here.
    boundary: Float[Tensor, "batch length 2"]
    near: Float[Tensor, "batch length 2"]
    in_domain: Float[Tensor, "batch length"]
    secondary: Float[Tensor, "batch length 3"]
    shape: Float[Tensor, "batch length 8"]
    #: In the order of `TRACKS`. A network without them has an axis of size 0.
    tracks: Float[Tensor, "batch length tracks"]


class _PairBlock(nn.Module):
    """Two convolutions, then attention of each row of the map over the other rows."""

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(
            channels, channels, 3, padding=dilation, dilation=dilation
        )
        self.second = nn.Conv2d(channels, channels, 3, padding=1)
        routed_channels = _ROUTE_HEADS * _ROUTE_CHANNELS
        self.to_routes = nn.Linear(channels, _ROUTE_HEADS + routed_channels)
        self.from_routes = nn.Linear(routed_channels, channels)
        self.second.weight.data *= 0.1
        self.from_routes.weight.data *= 0.1

    def forward(
        self,
        pair: Float[Tensor, "batch cells cells channels"],
        mask: Float[Tensor, "batch cells cells 1"],
    ) -> Float[Tensor, "batch cells cells channels"]:
        update = pair
        for convolution in (self.first, self.second):
            activated = functional.gelu(update) * mask
            update = to_channels_last(convolution(to_channels_first(activated)))
        pair = pair + update

        routes = self.to_routes(pair)
        scores, values = routes.tensor_split([_ROUTE_HEADS], -1)
        scores = rearrange(_mask_scores(scores, mask), "b i k h -> b h i k")
        weights = scores.softmax(-1).to(values.dtype)
        values = values.unflatten(-1, (_ROUTE_HEADS, _ROUTE_CHANNELS))
        routed = einsum(weights, values, "b h i k, b k j h c -> b i j h c")
        update = self.from_routes(routed.flatten(-2))
        return pair + update + update.transpose(1, 2)


class _TrackHead(nn.Module):
    """Predicts `TRACKS` from ESM-2's hidden states, apart from the domain branch."""

    def __init__(self, hidden_size: int, dropout: float) -> None:
        super().__init__()
        self.from_hidden = nn.Linear(hidden_size, _TRACK_WIDTH)
        self.blocks = nn.ModuleList(
            ResidueBlock(_TRACK_WIDTH, dilation, dropout)
            for dilation in _TRACK_DILATIONS
        )
        self.norm = nn.LayerNorm(_TRACK_WIDTH)
        self.to_logits = nn.Linear(_TRACK_WIDTH, len(TRACKS))

    def forward(
        self,
        hidden: Float[Tensor, "batch length hidden"],
        mask: Float[Tensor, "batch length"],
    ) -> Float[Tensor, "batch length 3"]:
        single = self.from_hidden(hidden)
        for block in self.blocks:
            single = block(single, mask[..., None])
        return self.to_logits(self.norm(single)).float() + _TRACK_BIAS


class DomainNetwork(nn.Module):
    """Predicts the logits from which domains are decoded.

    A prediction is `extract_features`, `embed` and then `forward`. Each masks padding,
    so a chain's logits do not depend on its batch. ESM-2 is not a submodule, but its
    adapters are.

    Parameters
    ----------
    settings : DomainSettings
        The architecture and the language model.
    """

    def __init__(self, settings: DomainSettings) -> None:
        super().__init__()
        self.settings = settings
        width, channels, dropout = settings.width, settings.channels, settings.dropout
        spec, depth = LANGUAGE_MODELS[settings.esm], settings.esm_depth
        if depth is not None and not (
            settings.adapter_rank and 6 <= depth <= spec.depth
        ):
            raise InputError(
                f"esm_depth={depth} must be from 6 to {spec.depth} for {spec.title}, "
                "and needs an adapter_rank"
            )
        self.esm_layers = select_layers(spec.depth, depth)
        self.language_stem = LanguageStem(settings.esm, width, channels, dropout, depth)
        self.before = _create_residue_blocks(settings, dilations=(1, 2, 4))
        self.after = _create_residue_blocks(settings, dilations=(1, 2, 4, 8, 1))
        self.to_pair = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * channels)
        )
        self.separation = SeparationEmbedding(channels)
        self.from_head = nn.Parameter(0.3 * torch.randn(len(_CONTACT_LEVELS), channels))
        self.from_contacts = nn.Linear(2, channels, bias=False)
        self.blocks = nn.ModuleList(
            _PairBlock(channels, dilation=2 ** (index % 4))
            for index in range(settings.blocks)
        )
        self.pair_norm = nn.LayerNorm(channels)
        # Five outputs are used. Tensor cores need eight.
        self.pair_head = nn.Linear(channels, 8)
        self.to_single = nn.Linear(4 * channels, CELL * width)
        self.residue_head = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, sum(_RESIDUE_OUTPUTS))
        )
        hidden = self.language_stem.from_hidden.in_features
        self.track_head = _TrackHead(hidden, dropout / 2) if settings.tracks else None
        self.adapters = None
        if settings.adapter_rank:
            self.adapters = Esm2Adapters(spec, settings.adapter_rank, self.esm_layers)
        self.to(memory_format=torch.channels_last)

    def expand_network(self, settings: DomainSettings) -> "DomainNetwork":
        """Return a network with new settings, and each of these weights that fits it.

        Parameters
        ----------
        settings : DomainSettings
            May change the language model, its layers or adapters, the tracks, the
            window and the dropout. New adapters and attention weights start at zero.
        """
        network = DomainNetwork(settings)
        initial = network.state_dict()
        kept = {
            name: weight
            for name, weight in self.state_dict().items()
            if name in initial and weight.shape == initial[name].shape
        }
        network.load_state_dict(initial | kept)
        # These weights move slowly, and would take long to undo a random start.
        attention_weights = network.language_stem.from_attention.data.zero_()
        if settings.esm == self.settings.esm:
            stem = self.language_stem
            layers = self.esm_layers[stem.attention_from :]
            by_layer = dict(zip(layers, stem.from_attention.detach(), strict=True))
            layers = network.esm_layers[network.language_stem.attention_from :]
            for weights, layer in zip(attention_weights, layers, strict=True):
                weights += by_layer.get(layer, 0)
        return network

    def load_language_model(
        self,
        device: torch.device,
        directory: Path | None = None,
        dtype: torch.dtype | None = None,
    ) -> LanguageModel:
        """Load the frozen ESM-2 that this network reads, with its adapters merged.

        Parameters
        ----------
        device, directory, dtype
            As for `features.language_model.load_language_model`.
        """
        adapters = None if self.adapters is None else self.adapters.copy_weights()
        name = self.settings.esm
        return load_language_model(name, device, directory, dtype, adapters)

    def extract_features(
        self, language_model: LanguageModel, tokens: UInt8[Tensor, "batch length"]
    ) -> EsmFeatures:
        """Run the language model, and pool its attention and contacts into cells.

        Parameters
        ----------
        language_model : LanguageModel
            From `load_language_model`, or a `TrainableEsm2` on this network's adapters.
        tokens : Tensor
            The sequences, from `tokenize`.

        Returns
        -------
        EsmFeatures
            The input of `embed`. Of this network's weights, only adapters affect it.
        """
        if language_model.is_adapted != (self.adapters is not None):
            raise ValueError(
                f"language_model does not match adapter_rank="
                f"{self.settings.adapter_rank}; use DomainNetwork.load_language_model"
            )
        cell_count = count_cells(tokens.shape[1])
        is_trainable = isinstance(language_model, TrainableEsm2)
        pool_maps = _pool_trainable_maps if is_trainable else pool_pairs
        attention: list[Tensor] = []

        def reduce_maps(maps: AttentionMaps) -> Tensor:
            pooled = pool_maps(*maps)[..., :cell_count, :cell_count]
            return _compute_root((pooled + pooled.mT).div_(CELL))

        stem = self.language_stem
        output = stem.run_language_model(
            language_model, tokens, reduce_maps, attention.append, stem.attention_from
        )
        # The sigmoid precedes pooling, so that a strong contact outweighs weak ones.
        logits = [output.contact_logits - level for level in _CONTACT_LEVELS]
        is_residue = get_residue_mask(tokens)[:, None]
        is_pair = is_residue[..., None] & is_residue[:, :, None]
        contacts = torch.stack(logits, 1).sigmoid_() * is_pair
        return EsmFeatures(
            attention=torch.stack(attention),
            hidden=output.hidden,
            contacts=_compute_root(pool_pairs(contacts)),
        )

    def embed(
        self, features: EsmFeatures, tokens: UInt8[Tensor, "batch length"]
    ) -> DomainEmbeddings:
        """Project ESM-2's outputs to residue and pair features, and predict the tracks.

        Parameters
        ----------
        features : EsmFeatures
            From `extract_features`.
        tokens : Tensor
            The sequences that `extract_features` was called with.
        """
        weights: Tensor = self.language_stem.from_attention
        if self.training:
            # Dropout on whole heads, applied to their weights at no cost.
            heads = torch.ones_like(weights[..., :1])
            weights = weights * functional.dropout(heads, self.settings.dropout / 4)
        projection = AttentionProjection(weights)
        for maps in features.attention:
            projection.add_layer(maps)
        contacts = to_channels_last(features.contacts).to(self.from_head.dtype)
        pair = (
            projection.get_pair_features(size=contacts.shape[1])
            + contacts @ self.from_head
        )

        single = self.language_stem.compute_residue_features(features.hidden)
        mask = get_residue_mask(tokens).to(single.dtype)
        for block in self.before:
            single = block(single, mask[..., None])
        if self.track_head is None:
            return DomainEmbeddings(single, pair, mask, tracks=single[..., :0].float())
        return DomainEmbeddings(
            single, pair, mask, self.track_head(features.hidden, mask)
        )

    def forward(
        self,
        embeddings: DomainEmbeddings,
        contacts: Float[Tensor, "batch cells cells"] | None = None,
    ) -> DomainLogits:
        """Predict the logits.

        Parameters
        ----------
        embeddings : DomainEmbeddings
            From `embed`.
        contacts : Tensor, optional
            Contact maps through `pool_pairs`, with zeros for a chain that has none.

        Returns
        -------
        DomainLogits
            In float32. The values at padding are undefined.
        """
        mask = embeddings.mask
        pair_mask = get_cell_pair_mask(mask)[..., None]
        pair = self._build_pair_input(embeddings, contacts)
        for block in self.blocks:
            pair = block(pair, pair_mask)
        pair = self.pair_norm(pair + pair.transpose(1, 2)).to(mask.dtype) * pair_mask

        outputs = self.pair_head(pair)
        # A common logit and a difference, so that both schemes' labels train each.
        common, difference = outputs[..., 0], outputs[..., 1]
        same = torch.stack([common + difference, common - difference], -1)
        row_scores = _mask_scores(outputs[..., 2:4], pair_mask)
        touching = outputs[..., 4]

        per_cell = self.to_single(_summarize_cells(pair, row_scores))
        per_residue = rearrange(per_cell, "b n (r w) -> b (n r) w", r=CELL)
        single = embeddings.single + per_residue[:, : mask.shape[1]]
        for block in self.after:
            single = block(single, mask[..., None])
        residues = self.residue_head(single).float().split(_RESIDUE_OUTPUTS, -1)
        boundary, near, in_domain, secondary, shape = residues
        return DomainLogits(
            same=same.float(),
            touching=touching.float() + _TOUCHING_BIAS,
            boundary=boundary + _BOUNDARY_BIAS,
            near=near + _BOUNDARY_BIAS,
            in_domain=in_domain[..., 0] + _IN_DOMAIN_BIAS,
            secondary=secondary,
            shape=shape,
            tracks=embeddings.tracks,
        )

    def _build_pair_input(
        self,
        embeddings: DomainEmbeddings,
        contacts: Float[Tensor, "batch cells cells"] | None,
    ) -> Float[Tensor, "batch cells cells channels"]:
        """Add the cells' features, their separation and any contacts to each pair."""
        single, pair, mask, _ = embeddings
        cells = pool_residues(single * mask[..., None]).to(mask.dtype)
        term, factor = self.to_pair(cells).chunk(2, -1)
        pair = pair + term[:, :, None] + term[:, None]
        pair = pair + factor[:, :, None] * factor[:, None]
        index = torch.arange(cells.shape[1], device=mask.device)
        separation = (index[:, None] - index).abs()
        pair = pair + self.separation(separation)
        if contacts is None:
            return pair
        contacts = contacts * (separation >= _MIN_CELL_SEPARATION)
        has_contacts = contacts.amax((1, 2), keepdim=True) > 0
        inputs = torch.stack([contacts.sqrt(), has_contacts.expand_as(contacts)], -1)
        return pair + self.from_contacts(inputs.to(mask.dtype))


def _pool_trainable_maps(
    maps: Float[Tensor, "batch heads tokens tokens"],
    row_mask: Float[Tensor, "batch heads tokens"],
) -> Float[Tensor, "batch heads cells cells"]:
    """`pool_pairs` for `TrainableEsm2`: masks columns too, with a cheap gradient."""
    token_count = maps.shape[-1]
    cell_indices = torch.arange(token_count, device=maps.device) // CELL
    # Tensor cores need a multiple of eight cells.
    cells = torch.arange(math.ceil(token_count / CELL / 8) * 8, device=maps.device)
    membership = (cell_indices[:, None] == cells) * row_mask[:, 0, :, None]
    columns = (maps.flatten(1, 2) @ membership).unflatten(1, maps.shape[1:3])
    return membership.mT[:, None] @ columns


def _compute_root(values: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    """Return the square root: in place, or with a finite gradient at zero."""
    return values.clamp(min=1e-8).sqrt() if values.requires_grad else values.sqrt_()


def _create_residue_blocks(
    settings: DomainSettings, dilations: Sequence[int]
) -> nn.ModuleList:
    width, dropout = settings.width, settings.dropout / 2
    return nn.ModuleList(ResidueBlock(width, step, dropout) for step in dilations)


def _mask_scores(
    scores: Float[Tensor, "batch cells cells heads"],
    mask: Float[Tensor, "batch cells cells 1"],
) -> Float[Tensor, "batch cells cells heads"]:
    return scores + (mask - 1) * _MASK_PENALTY


def _summarize_cells(
    pair: Float[Tensor, "batch cells cells channels"],
    row_scores: Float[Tensor, "batch cells cells 2"],
) -> Float[Tensor, "batch cells 4*channels"]:
    """For cell i: pair (i, i), pair (i − 2, i + 2), and two weighted means of row i."""
    diagonal = pair.diagonal(dim1=1, dim2=2).mT
    shifted = functional.pad(pair, (0, 0, 2, 2, 2, 2))[:, :-4, 4:]
    across_cut = shifted.diagonal(dim1=1, dim2=2).mT
    weights = row_scores.softmax(2).to(pair.dtype)
    row_means = (weights.mT @ pair).flatten(2)
    return torch.cat([diagonal, across_cut, row_means], -1)
