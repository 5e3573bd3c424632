"""The precision of predicted contacts, by sequence separation."""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from respre_domain.core.target import CONTACT_DISTANCE

#: The minimum and maximum sequence separation of each range.
SEPARATION_RANGES = {"long": (24, math.inf), "medium": (12, 23), "short": (6, 11)}


def compute_contact_precision(
    scores: Float[Tensor, "length length"], distance: Float[Tensor, "length length"]
) -> dict[str, Float[Tensor, ""]]:
    """Compute the fraction of true contacts among the top L/5 and top L pairs.

    Parameters
    ----------
    scores : Tensor
        Higher for pairs that are more likely to be in contact.
    distance : Tensor
        The true Cβ distances, in Å. Pairs whose distance is NaN are excluded.

    Returns
    -------
    dict of str to Tensor
        `long_top_L5`, `long_top_L` and so on, for each range that has a pair.
    """
    length = len(scores)
    index = torch.arange(length, device=scores.device)
    separation = index - index[:, None]
    precisions = {}
    for name, (minimum, maximum) in SEPARATION_RANGES.items():
        mask = (separation >= minimum) & (separation <= maximum) & distance.isfinite()
        order = scores[mask].argsort(descending=True, stable=True)[:length]
        if len(order):
            is_contact = (distance[mask][order] < CONTACT_DISTANCE).float()
            precisions[f"{name}_top_L5"] = is_contact[: max(1, length // 5)].mean()
            precisions[f"{name}_top_L"] = is_contact.mean()
    return precisions
