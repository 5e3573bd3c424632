"""The plot's panels of residue pairs: same-domain map, contacts, PAE and FUscore."""

from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.patches import Polygon, Rectangle
from matplotlib.transforms import Affine2D, Transform

from respre_domain.core.domains import Domains
from respre_domain.core.prediction import ChainResult
from respre_domain.core.target import MIN_CONTACT_SEPARATION
from respre_domain.methods.fuscore import FUscore, FUscoreSettings
from respre_domain.report.style import MAX_PAE, PAE_COLOURS, get_domain_colours

#: Pale and grey, so that the domains' outlines and the contacts stand out.
SAME_DOMAIN_COLOURS = LinearSegmentedColormap.from_list("same", ["#FFFFFF", "#8F9BAA"])
#: A contact is drawn above this probability, with at most this many per residue.
MIN_DOT_PROBABILITY, MAX_DOTS_PER_RESIDUE = 0.3, 5
#: Lower FUscores are raised to this, since the axis is logarithmic.
MIN_FUSCORE = 0.01


def draw_same_domain(axes: Axes, result: ChainResult) -> None:
    """Draw half of the same-domain map, rotated so that its diagonal is horizontal.

    Parameters
    ----------
    axes
        The pair of residues `i` and `j` is drawn at their midpoint, at a depth of half
        their separation.
    result
        A prediction that has `same_domain`. Its contacts, if any, are drawn as dots.
    """
    assert result.same_domain is not None
    probabilities = result.same_domain.probabilities
    side = len(probabilities) * result.same_domain.step
    length = result.domains.length
    rotation = Affine2D.from_values(0.5, 0.5, 0.5, -0.5, 0, 0) + axes.transData
    image = axes.imshow(
        probabilities,
        cmap=SAME_DOMAIN_COLOURS,
        vmin=0,
        vmax=1,
        extent=(0, side, side, 0),
        transform=rotation,
        aspect="auto",
        interpolation="nearest",
    )
    corners = [(0, 0), (length, 0), (length, length)]
    edge = Polygon(corners, fill=False, color="#DDDDDD", lw=0.8, transform=rotation)
    image.set_clip_path(axes.add_patch(edge))
    if result.contacts is not None:
        _draw_contact_dots(axes, result.contacts, rotation)
    for index, domain in enumerate(result.domains.segments):
        colour, _ = get_domain_colours(index)
        for (top, bottom), (left, right) in combinations_with_replacement(domain, 2):
            block = [(left, top), (right, top), (right, bottom), (left, bottom)]
            outline = block[:3] if left == top else block
            axes.add_patch(
                Polygon(outline, fill=False, color=colour, lw=1.8, transform=rotation)
            )
    axes.set(xlim=(0, length), ylim=(length / 2, 0))
    axes.axis("off")
    key = axes.inset_axes((0.02, 0.14, 0.2, 0.03))
    axes.figure.colorbar(image, key, orientation="horizontal", ticks=[0, 0.5, 1])
    key.set_title("probability that two residues\nare in one domain", fontsize="small")


def draw_contacts(axes: Axes, result: ChainResult) -> None:
    """Draw the contact map of `result` on `axes`, with the domains outlined."""
    assert result.contacts is not None
    extent = (0, result.domains.length, result.domains.length, 0)
    axes.imshow(result.contacts, cmap="Greys", vmin=0, vmax=1, extent=extent)
    _outline_domains(axes, result.domains)
    axes.set(title="Contacts", xlabel="residue", ylabel="residue")


def draw_pae(axes: Axes, result: ChainResult) -> None:
    """Draw the predicted aligned error of `result` on `axes`, with domains outlined."""
    assert result.target.structure is not None
    image = axes.imshow(
        result.target.structure.get_pae(),
        cmap=LinearSegmentedColormap.from_list("pae", PAE_COLOURS),
        vmin=0,
        vmax=MAX_PAE,
        extent=(0, result.domains.length, result.domains.length, 0),
    )
    key = axes.inset_axes((1.03, 0, 0.04, 1))
    axes.figure.colorbar(image, key, label="expected position error (Å)")
    _outline_domains(axes, result.domains)
    axes.set(
        title="Predicted aligned error",
        xlabel="scored residue",
        ylabel="aligned residue",
    )


def compute_first_split_scores(result: ChainResult) -> tuple[np.ma.MaskedArray, float]:
    """Compute the FUscores that decided the whole chain's first split.

    Parameters
    ----------
    result
        A prediction that has `contacts` and `fuscore_settings`.

    Returns
    -------
    scores : masked array
        For each allowed pair of cuts. The last column holds those of single cuts.
    cutoff : float
        A single cut is made below this score.
    """
    fuscore = FUscore(FUscoreSettings(**result.fuscore_settings))
    scores = fuscore.compute_scores(torch.as_tensor(result.contacts))
    cutoff, _ = fuscore.settings.get_cutoffs(result.domains.length)
    return np.ma.masked_invalid(scores.clamp_(min=MIN_FUSCORE).numpy()), cutoff


def draw_single_cut_scores(
    axes: Axes, scores: np.ma.MaskedArray, cutoff: float
) -> None:
    """Draw the `scores` of a cut at each residue on `axes`, and a line at `cutoff`."""
    axes.plot(scores, color="black", lw=1.2)
    axes.axhline(cutoff, color="#888888", linestyle="--", lw=1)
    font: Any = {"color": "#666666", "fontsize": "small"}
    axes.annotate("cut-off", (0, cutoff), (3, 3), textcoords="offset points", **font)
    axes.set(ylabel="FUscore,\none cut", yscale="log", ylim=(0.008, 30))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()


def draw_cut_pair_scores(axes: Axes, scores: np.ma.MaskedArray) -> None:
    """Draw the `scores` of each pair of cuts on `axes`, with a cross at the best."""
    length = scores.shape[1]
    extent = (0, length, length, 0)
    image = axes.imshow(scores, cmap="viridis_r", norm=LogNorm(0.05, 5), extent=extent)
    axes.figure.colorbar(image, axes.inset_axes((0.08, 0.08, 0.04, 0.4)), format="%g")
    if scores.count():
        first, second = np.unravel_index(scores.argmin(), scores.shape)
        axes.plot(second, first, "x", color="#D55E00", markersize=9, markeredgewidth=2)
    axes.set(title="FUscore, two cuts", xlabel="second cut", ylabel="first cut")


def _outline_domains(axes: Axes, domains: Domains) -> None:
    for index, domain in enumerate(domains.segments):
        colour, _ = get_domain_colours(index)
        for (left, right), (top, bottom) in product(domain, repeat=2):
            size = (right - left, bottom - top)
            axes.add_patch(
                Rectangle((left, top), *size, fill=False, color=colour, lw=2)
            )


def _draw_contact_dots(
    axes: Axes, contacts: Float[np.ndarray, "length length"], transform: Transform
) -> None:
    length = len(contacts)
    is_probable = np.triu(contacts > MIN_DOT_PROBABILITY, MIN_CONTACT_SEPARATION)
    rows, columns = np.nonzero(is_probable)
    top = np.argsort(-contacts[rows, columns])[: MAX_DOTS_PER_RESIDUE * length]
    area = np.clip(1200 / length, 0.5, 9)
    x, y = columns[top] + 0.5, rows[top] + 0.5
    axes.scatter(x, y, s=area, c="#222222", lw=0, transform=transform, label="contact")
    axes.legend(loc="lower right", frameon=False, fontsize="small", markerscale=2)
