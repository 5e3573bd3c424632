"""Recognition of affinity tags, protease sites and linkers in a sequence."""

import re
from typing import NamedTuple

#: Motifs that almost never occur in a natural protein, and so count at any position.
SPECIFIC_MOTIFS = {
    "FLAG tag": "(?:DYKDHDGDYKDHDI)?(?:DYKDDDDK)+",
    "Strep tag": "(?:SA)?WSHPQFEK",
    "V5 tag": "GKPIPNPLLGLDST",
    "Avi tag": "GLNDIFEAQKIEWHE",
    "TEV site": "ENLYFQ(?:[GS]|(?=[ACM]|$))",
    "3C site": "LEVLFQGP",
}
#: Motifs that also occur naturally. They count only near a terminus or another tag.
#: The optional residues are those that common vectors add.
AMBIGUOUS_MOTIFS = {
    "His tag": "(?:(?:(?:KL)?AAA)?LE|G?GS)?H{6,}(?:SSG|GS(?=.))?",
    "HA tag": "(?:YPYDVPDYA)+",
    "thrombin site": "LVPRGS(?:H(?=M))?",
    "poly-Asn linker": "NSSSN{10}(?:LG)?",
    "Gly-Ser linker": "(?:G{1,4}S){2,}",
}
#: An ambiguous motif counts if at most this many residues separate it from a terminus
#: or from another tag. As many between a tag and a terminus are vector sequence.
MAX_SPACER_LENGTH = 12
#: A His tag may follow a signal peptide, so it counts this far from the N-terminus.
MAX_LEADER_LENGTH = 35
#: The linkers of fusion proteins, which count at any position.
_SYNTHETIC_LINKER = re.compile("(?:GGGGS){2}|(?:GGG?S){3}")
#: A Gly-Ser repeat in a natural protein lies among more glycines: within this many
#: residues on both sides together, over this fraction.
_CONTEXT_LENGTH, _MAX_CONTEXT_GLYCINE_FRACTION = 20, 0.2

_NAMES = (*SPECIFIC_MOTIFS, *AMBIGUOUS_MOTIFS)
_MOTIF = re.compile(
    "|".join(f"({motif})" for motif in (SPECIFIC_MOTIFS | AMBIGUOUS_MOTIFS).values())
)
#: A substring of every motif that can count without another. It saves the slow search.
_SEEDS = (
    *("DYKDDDDK", "WSHPQFEK", "GKPIPNP", "GLNDIFE", "ENLYFQ", "LEVLFQGP", "HHHHHH"),
    *("YPYDVPDYA", "LVPRGS", "NSSSNNN", "GGSGG"),
)


class Tag(NamedTuple):
    """The engineered residues `sequence[start:stop]`."""

    start: int
    stop: int
    #: A key of `SPECIFIC_MOTIFS` or `AMBIGUOUS_MOTIFS`.
    name: str


def find_tags(sequence: str) -> tuple[Tag, ...]:
    """Find the tags, protease sites and linkers of an engineered protein.

    Parameters
    ----------
    sequence
        Upper-case one-letter codes.

    Returns
    -------
    tuple of Tag
        In order, without overlaps. A tag includes a short spacer that separates it from
        the previous tag or from a terminus, such as the `MGSS` before a His tag.
    """
    if not any(seed in sequence for seed in _SEEDS):
        return ()
    clusters: list[list[Tag]] = []
    for match in _MOTIF.finditer(sequence):
        assert match.lastindex is not None
        tag = Tag(*match.span(), _NAMES[match.lastindex - 1])
        if clusters and tag.start - clusters[-1][-1].stop <= MAX_SPACER_LENGTH:
            clusters[-1].append(tag)
        else:
            clusters.append([tag])

    tags = []
    for cluster in clusters:
        if not any(_is_engineered(tag, sequence) for tag in cluster):
            continue
        start = cluster[0].start if cluster[0].start > MAX_SPACER_LENGTH else 0
        for tag in cluster:
            tags.append(tag._replace(start=start))
            start = tag.stop
        if len(sequence) - start <= MAX_SPACER_LENGTH:
            tags[-1] = tags[-1]._replace(stop=len(sequence))
    return tuple(tags)


def _is_engineered(tag: Tag, sequence: str) -> bool:
    """Whether a motif counts without another tag beside it."""
    start, stop, name = tag
    if name in SPECIFIC_MOTIFS or name == "poly-Asn linker":
        return True
    if name == "Gly-Ser linker":
        before = sequence[max(start - _CONTEXT_LENGTH, 0) : start]
        context = before + sequence[stop : stop + _CONTEXT_LENGTH]
        is_isolated = context.count("G") <= _MAX_CONTEXT_GLYCINE_FRACTION * len(context)
        return is_isolated and bool(_SYNTHETIC_LINKER.search(sequence, start, stop))
    leader_length = MAX_LEADER_LENGTH if name == "His tag" else MAX_SPACER_LENGTH
    return start <= leader_length or len(sequence) - stop <= MAX_SPACER_LENGTH
