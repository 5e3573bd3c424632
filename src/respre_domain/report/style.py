"""The labels and colours that the plot, the report and the notebook view share."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from respre_domain.core.prediction import ChainResult
from respre_domain.core.regions import DISORDER, MEMBRANE, SIGNAL_PEPTIDE, TAG
from respre_domain.formats.writers.viewers import get_domain_colour

PLDDT = "plddt"
#: Text is black on a colour whose luma, out of 255, is higher, and white otherwise.
MAX_DARK_LUMA = 140
#: The top of the PAE's colour scale in Å, and its colours from 0 to there.
MAX_PAE, PAE_COLOURS = 30, ("#00441B", "#FFFFFF")


class TrackStyle(NamedTuple):
    """How a per-residue value is drawn and explained."""

    label: str
    colour: str
    description: str


#: The evidence that the domains were decoded from.
DOMAIN_TRACKS = {
    "boundary": TrackStyle(
        "boundary", "#D55E00", "The probability of a domain boundary within 2 residues."
    ),
    "in_domain": TrackStyle(
        "in a domain", "#777777", "The probability that the residue is in any domain."
    ),
    "conservation": TrackStyle(
        "conservation",
        "#0072B2",
        "How consistently the templates align here. Dips suggest boundaries.",
    ),
}
#: The residues' other properties. A region of the same name has the same colour.
RESIDUE_TRACKS = {
    SIGNAL_PEPTIDE: TrackStyle(
        "signal peptide",
        "#9750C8",
        "The probability that the residue is in a cleaved N-terminal signal peptide.",
    ),
    MEMBRANE: TrackStyle(
        "membrane",
        "#A6611A",
        "The probability that the residue is in a helix or strand across a membrane.",
    ),
    DISORDER: TrackStyle(
        "disorder",
        "#999933",
        "The probability that the residue has no fixed structure.",
    ),
    PLDDT: TrackStyle(
        "pLDDT / 100",
        "#44AA99",
        "The structure predictor's confidence in the residue. Under 70 is low.",
    ),
}
TRACKS = DOMAIN_TRACKS | RESIDUE_TRACKS
#: The colours of the regions that are drawn below the domains.
OVERLAY_COLOURS = {
    **{name: TRACKS[name].colour for name in (SIGNAL_PEPTIDE, MEMBRANE, DISORDER)},
    TAG: "#E7298A",
}


def get_tracks(result: ChainResult) -> dict[str, Float[np.ndarray, " length"]]:
    """Return those of `TRACKS` that `result` has, each from 0 to 1."""
    values = dict(result.scores)
    structure = result.target.structure
    if structure is not None and structure.plddt is not None:
        values[PLDDT] = structure.plddt / 100
    return {name: values[name] for name in TRACKS if name in values}


def get_domain_colours(index: int) -> tuple[str, str]:
    """Return the fill and the text colour of the domain with this `index`, from 0."""
    fill = get_domain_colour(index)
    red, green, blue = bytes.fromhex(fill)
    is_light = 0.299 * red + 0.587 * green + 0.114 * blue > MAX_DARK_LUMA
    return f"#{fill}", "#000000" if is_light else "#FFFFFF"
