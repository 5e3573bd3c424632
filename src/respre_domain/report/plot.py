"""The plot of one prediction: its domains, above the evidence that the method used."""

import io
import warnings
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Arc, Rectangle

from respre_domain.core.domains import Domains
from respre_domain.core.prediction import ChainResult
from respre_domain.core.regions import NO_FAMILY, Region, list_regions
from respre_domain.formats.writers.viewers import UNASSIGNED_COLOUR
from respre_domain.report import panels
from respre_domain.report.style import (
    DOMAIN_TRACKS,
    OVERLAY_COLOURS,
    RESIDUE_TRACKS,
    TRACKS,
    get_domain_colours,
    get_tracks,
)

#: In inches: the figure's width, and the height of each type of row.
WIDTH = 10
BAR_HEIGHT, CURVE_HEIGHT, TRIANGLE_HEIGHT, MAP_HEIGHT = 1.1, 1.1, 3.6, 4.6
TITLE_HEIGHT = 1
DOTS_PER_INCH = 110
#: The maximum length of an id or a chopping in the title, in characters.
MAX_TITLE_LENGTH = 80
#: The approximate number of characters that fit along the bar.
BAR_CHARACTER_COUNT = 95
#: With more domains, lines at their boundaries would hide the curves.
MAX_MARKED_DOMAINS = 30
#: The tracks of each panel that has any.
TRACK_PANELS = {"tracks": DOMAIN_TRACKS, "residues": RESIDUE_TRACKS}
#: The panels that have residues on both axes.
SQUARE_PANELS = ("map", "heat", "pae")


class NotebookFigure(Figure):
    """A figure that a notebook displays even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(image, format="png")
        return image.getvalue()


def plot_prediction(result: ChainResult) -> NotebookFigure:
    """Draw a prediction.

    Parameters
    ----------
    result
        Only what it holds is drawn, and FUscores only if the method used them.

    Returns
    -------
    matplotlib.figure.Figure
        Its axes have whichever apply of the labels `bar`, `tracks`, `residues`,
        `curve`, `same`, `map`, `heat` and `pae`.
    """
    rows = _list_panel_rows(result)
    mosaic: Any = [[left, right] for left, right, _ in rows]
    heights = [height for *_, height in rows]
    size = (WIDTH, sum(heights) + TITLE_HEIGHT)
    figure = NotebookFigure(figsize=size, dpi=DOTS_PER_INCH, layout="constrained")
    axes = figure.subplot_mosaic(mosaic, height_ratios=heights)
    figure.suptitle(_format_title(result), parse_math=False)

    _draw_bar(axes["bar"], result)
    tracks = get_tracks(result)
    for panel, names in TRACK_PANELS.items():
        if panel in axes:
            _draw_tracks(axes[panel], {n: tracks[n] for n in names if n in tracks})
            _mark_boundaries(axes[panel], result.domains)
    if "curve" in axes:
        scores, cutoff = panels.compute_first_split_scores(result)
        panels.draw_single_cut_scores(axes["curve"], scores[:, -1], cutoff)
        _mark_boundaries(axes["curve"], result.domains)
        if "heat" in axes:
            panels.draw_cut_pair_scores(axes["heat"], scores[:, :-1])
    if "same" in axes:
        panels.draw_same_domain(axes["same"], result)
    if "map" in axes:
        panels.draw_contacts(axes["map"], result)
    if "pae" in axes:
        panels.draw_pae(axes["pae"], result)
    if structure := result.target.structure:
        _label_with_author_numbers(axes, structure.numbering)
    return figure


def format_png(result: ChainResult) -> bytes:
    """Return the plot of `result` as the content of a PNG file."""
    return plot_prediction(result)._repr_png_()


def _list_panel_rows(result: ChainResult) -> list[tuple[str, str, float]]:
    """The panels in the left and the right half of each row, and its height."""
    tracks, structure = get_tracks(result), result.target.structure
    has_contacts = result.contacts is not None
    has_fuscores = has_contacts and bool(result.fuscore_settings)
    rows = [("bar", "bar", BAR_HEIGHT)]
    for panel, names in TRACK_PANELS.items():
        if names.keys() & tracks.keys():
            rows.append((panel, panel, CURVE_HEIGHT))
    if has_fuscores:
        rows.append(("curve", "curve", CURVE_HEIGHT))
    if result.same_domain is not None:
        rows.append(("same", "same", TRIANGLE_HEIGHT))
    elif has_contacts:
        rows.append(("map", "heat" if has_fuscores else "map", MAP_HEIGHT))
    if structure and structure.pae is not None:
        rows.append(("pae", "pae", MAP_HEIGHT))
    return rows


def _format_title(result: ChainResult) -> str:
    chopping = result.chopping if result.domains else "no domain"
    if len(chopping) >= MAX_TITLE_LENGTH:
        chopping = f"{len(result.domains)} domains"
    details = [result.method]
    if result.calibrated:
        details.append(f"chain confidence {result.confidence:.2f}")
    if "author_numbers" in result.flags:
        details.append("author numbers")
    return f"{result.target.id[:MAX_TITLE_LENGTH]}\n{chopping}   ({', '.join(details)})"


def _label_with_author_numbers(
    axes: Mapping[str, Axes], numbering: Sequence[str]
) -> None:
    """Label the ticks in the numbering of the title's chopping."""

    def format_tick(position: float, _: float) -> str:
        return numbering[min(max(round(position), 1), len(numbering)) - 1]

    for name, panel in axes.items():
        panel.xaxis.set_major_formatter(format_tick)
        if name in SQUARE_PANELS:
            panel.yaxis.set_major_formatter(format_tick)


def _draw_bar(axes: Axes, result: ChainResult) -> None:
    """The domains, above their intervals and the other regions."""
    length, grey = result.domains.length, f"#{UNASSIGNED_COLOUR}"
    axes.plot([0, length], [0, 0], color=grey, lw=3, solid_capstyle="butt", zorder=0)
    for region in list_regions(result):
        if region.number is not None:
            _draw_domain(axes, region, length)
        elif colour := OVERLAY_COLOURS.get(region.kind):
            ((start, stop),) = region.segments
            axes.add_patch(Rectangle((start, -1.3), stop - start, 0.3, fc=colour, lw=0))
    axes.set(xlim=(0, length), ylim=(-1.35, 1.3))
    axes.axis("off")


def _draw_domain(axes: Axes, domain: Region, length: int) -> None:
    """A box for each segment, an arc between them, and a whisker for each end."""
    assert domain.number is not None
    colour, text_colour = get_domain_colours(domain.number - 1)
    text_style: Any = {"ha": "center", "va": "center_baseline", "parse_math": False}
    for start, stop in domain.segments:
        width = stop - start
        axes.add_patch(Rectangle((start, -0.5), width, 1, facecolor=colour, lw=0))
        label = _format_label(domain, BAR_CHARACTER_COUNT * width / length - 1)
        axes.text(start + width / 2, 0, label, color=text_colour, **text_style)
    for left, right in pairwise((start + stop) / 2 for start, stop in domain.segments):
        centre = ((left + right) / 2, 0.5)
        axes.add_patch(Arc(centre, right - left, 1.4, theta2=180, color=colour, lw=1.5))
    for interval in domain.intervals:
        axes.plot(interval, [-0.75] * 2, "|-", color="#222222", lw=1, markersize=5)


def _format_label(domain: Region, max_length: float) -> str:
    """As much as fits of a domain's number, family and confidence."""
    number = str(domain.number)
    family = "" if domain.family in (None, NO_FAMILY) else f" {domain.family}"
    confidence = "" if domain.confidence is None else f" ({domain.confidence:.2f})"
    labels = (number + family + confidence, number + confidence, number)
    return next((label for label in labels if len(label) <= max_length), "")


def _draw_tracks(axes: Axes, tracks: Mapping[str, Float[np.ndarray, " _"]]) -> None:
    for name, values in tracks.items():
        label, colour, _ = TRACKS[name]
        axes.plot(
            np.arange(len(values)) + 0.5, values, label=label, color=colour, lw=1.2
        )
    axes.set(ylim=(-0.03, 1.35), yticks=[0, 0.5, 1])
    axes.legend(
        loc="upper center", ncols=4, frameon=False, fontsize="small", borderaxespad=0
    )


def _mark_boundaries(axes: Axes, domains: Domains) -> None:
    """Align a curve's x-axis with the bar, and draw a line at each boundary."""
    axes.set_xlim(0, domains.length)
    axes.spines[["top", "right"]].set_visible(False)
    if len(domains) <= MAX_MARKED_DOMAINS:
        for start, stop in domains.get_boundaries():
            axes.axvline((start + stop) / 2, color="#DDDDDD", lw=1, zorder=0)
