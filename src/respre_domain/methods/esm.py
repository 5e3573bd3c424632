"""The `esm` method: decode the domain network's logits for a single sequence."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from respre_domain.core.target import Target
from respre_domain.core.tracks import SIGNAL_PEPTIDE, TRACKS, compute_signal_length
from respre_domain.features.geometry import SECONDARY_STATES
from respre_domain.methods.decoder import (
    DecoderLogits,
    DecoderSettings,
    decode_method_result,
)
from respre_domain.methods.plddt import find_ordered_residues
from respre_domain.methods.result import MethodResult
from respre_domain.methods.spec import MethodSpec
from respre_domain.networks.domain_model import DomainMaps

#: The in-domain logit of a signal peptide, and of residues with a low pLDDT.
_UNFOLDED_LOGIT = -20.0


class EsmInput(NamedTuple):
    """A chain, and the domain network's logits from its sequence."""

    target: Target
    maps: DomainMaps


def _blend_schemes(
    schemes: Float[Tensor, "*shape 2"], scop_share: float
) -> Float[Tensor, "*shape"]:
    cath, scop = schemes.unbind(-1)
    return cath.lerp(scop, scop_share)


def blend_scheme_logits(maps: DomainMaps, scop_share: float) -> DecoderLogits:
    """Interpolate between the network's logits for the CATH and SCOP schemes.

    Parameters
    ----------
    maps : DomainMaps
        The domain network's logits.
    scop_share : float
        The weight of SCOP's logits, from 0 to 1.
    """
    return DecoderLogits(
        same=_blend_schemes(maps.same, scop_share),
        boundary=_blend_schemes(maps.boundary, scop_share),
        in_domain=maps.in_domain,
    )


def compute_near_logits(
    logits: DecoderLogits, maps: DomainMaps, scop_share: float
) -> Float[Tensor, " length"]:
    """Return `maps.near` plus the offset of `logits.boundary` from `maps.boundary`.

    Parameters
    ----------
    logits : DecoderLogits
        The logits of `maps`, plus those of any other evidence.
    maps : DomainMaps
        The domain network's logits.
    scop_share : float
        The weight of SCOP's logits, from 0 to 1.
    """
    return logits.boundary + _blend_schemes(maps.near - maps.boundary, scop_share)


def decode_domain_maps(
    logits: DecoderLogits, target: Target, maps: DomainMaps, settings: DecoderSettings
) -> MethodResult:
    """Decode domains, with signal peptides and low-pLDDT residues left unassigned.

    Parameters
    ----------
    logits : DecoderLogits
        The logits of `maps`, plus those of any other evidence.
    target : Target
        The chain.
    maps : DomainMaps
        The domain network's logits.
    settings : DecoderSettings
        The decoder's thresholds.
    """
    tracks = compute_track_scores(maps)
    in_domain = mask_signal_peptide(logits.in_domain, tracks)
    is_ordered = torch.from_numpy(find_ordered_residues(target)).to(in_domain.device)
    in_domain = torch.where(is_ordered, in_domain, _UNFOLDED_LOGIT)
    near = compute_near_logits(logits, maps, settings.scop_share)
    result = decode_method_result(logits._replace(in_domain=in_domain), near, settings)
    return replace(result, scores={**result.scores, **tracks})


def compute_track_scores(maps: DomainMaps) -> dict[str, Float[np.ndarray, " length"]]:
    """Return the per-residue probabilities of the tracks and states that `maps` has."""
    scores = dict(zip(TRACKS, maps.tracks.T.sigmoid().cpu().numpy(), strict=False))
    if maps.secondary is not None:
        states = maps.secondary.softmax(-1).cpu().numpy()
        scores["helix"] = states[:, SECONDARY_STATES.index("H")]
        scores["strand"] = states[:, SECONDARY_STATES.index("E")]
    return scores


def mask_signal_peptide(
    in_domain: Float[Tensor, " length"],
    tracks: dict[str, Float[np.ndarray, " length"]],
) -> Float[Tensor, " length"]:
    """Return the logits `in_domain`, lowered over any signal peptide in `tracks`."""
    masked = in_domain.clone()
    if SIGNAL_PEPTIDE in tracks:
        masked[: compute_signal_length(tracks[SIGNAL_PEPTIDE])] = _UNFOLDED_LOGIT
    return masked


def predict_with_esm(evidence: EsmInput, settings: DecoderSettings) -> MethodResult:
    """Decode the domain network's logits for a sequence.

    Parameters
    ----------
    evidence : EsmInput
        The chain and the network's logits.
    settings : DecoderSettings
        The decoder's thresholds.

    Returns
    -------
    MethodResult
        The domains, with each residue's `boundary`, `in_domain`, `helix` and `strand`
        probabilities, and the tracks if the network has them.
    """
    logits = blend_scheme_logits(evidence.maps, settings.scop_share)
    return decode_domain_maps(logits, evidence.target, evidence.maps, settings)


METHOD = MethodSpec(predict_with_esm, EsmInput, DecoderSettings)
