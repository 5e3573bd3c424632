"""Data augmentation and negative examples for the domain network.

Every function takes and returns residue records (`chains.RESIDUE`), so labels stay
aligned with the sequence. `rng` is always the source of randomness.
"""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from scipy.ndimage import binary_dilation

from respre_domain.core.alphabet import AMINO_ACIDS
from respre_domain.core.domains import UNASSIGNED
from respre_domain.features.language_model import WINDOW
from respre_domain.formats.fasta import parse_fasta
from respre_domain.formats.text import prefix_errors, read_lines
from respre_domain.networks.losses import NO_LABEL, SOME_DOMAIN
from respre_domain.training.datamodules.chains import (
    Residues,
    get_sequence,
    make_unlabelled_residues,
)

#: Purification and epitope tags, with the protease sites and spacers of their vectors.
N_TAGS = (
    "MGSSHHHHHHSSGLVPRGSH",
    "MHHHHHHSSGVDLGTENLYFQS",
    "MGSDKIHHHHHHENLYFQG",
    "MAHHHHHHVDDDDK",
    "MRGSHHHHHHGS",
    "MDYKDDDDKGS",
    "MASWSHPQFEKGALEVLFQGP",
    "MASMTGGQQMGRGS",
)
C_TAGS = (
    "LEHHHHHH",
    "HHHHHHHH",
    "GSHHHHHH",
    "SAWSHPQFEK",
    "GSYPYDVPDYA",
    "EQKLISEEDLNSAVDHHHHHH",
    "GGSGLNDIFEAQKIEWHE",
)
#: The probabilities that a terminus gets a tag, and a natural non-domain region.
TAG_PROBABILITY, NATURAL_TAIL_PROBABILITY = 0.2, 0.55
MAX_TAIL_LENGTH = 250

#: The probability of each type of fusion.
FUSION_TYPES = {"domains": 0.35, "repeat": 0.3, "sandwich": 0.2, "polyprotein": 0.15}
#: The substitution rates between copies of a domain, of which each fusion draws one.
COPY_DIVERGENCES = (0, 0, 0.1, 0.3, 0.5)
#: The probability that a part is the last of a repeat, and of a fusion of domains.
REPEAT_END_PROBABILITY, FUSION_END_PROBABILITY = 0.3, 0.55
POLYPROTEIN_LENGTHS = (600, 1400)
#: The probability of a linker at a junction, and the limits on its length.
LINKER_PROBABILITY, MAX_LINKER_LENGTHS = 0.45, (4, 8, 16, 40, 200)
#: The parts of a fusion are this many Å apart, so that they have no contacts.
PART_OFFSET = 1_000
#: The minimum distance of an insertion from a terminus.
INSERTION_MARGIN = 25
#: The probabilities that an extracted domain keeps the next domain too, and that it
#: loses the residues inserted in it.
TWO_DOMAIN_PROBABILITY, SPLICE_PROBABILITY = 0.3, 0.5
#: The exclusive upper bound on the residues trimmed from each terminus.
MAX_TRIM = 8

#: The probability of each type of negative example.
NEGATIVE_TYPES = {"reversed": 0.36, "shuffled": 0.28, "fragment": 0.28, "repeat": 0.08}
NEGATIVE_LENGTHS = (50, 500)
#: The maximum motif length and substitution rate of a low-complexity repeat.
MAX_MOTIF_LENGTH, MAX_MOTIF_DIVERGENCE = 6, 0.3
#: A fragment has a length in this range, and is under half of its domain.
FRAGMENT_LENGTHS = (12, 45)
#: The probability that a fragment is the start of its domain.
LEADING_FRAGMENT_PROBABILITY = 0.3

#: A natural protein has no labels this far outside and inside the ends of a non-domain
#: region, or in the first residues, where a signal peptide may have been missed.
OUTER_MARGIN, INNER_MARGIN, SIGNAL_PEPTIDE_MARGIN = 8, 3, 40
_NON_DOMAIN_REGION = re.compile("[a-z]{12,}")
_FLEXIBLE_LINKER = "GGGGS" * 4
_AMINO_ACID_CODES = np.frombuffer(AMINO_ACIDS.encode(), "S1")

#: Samples another chain of the same scheme.
ChainSampler = Callable[[], Residues]


class NaturalProteins:
    """Proteins whose non-domain regions are known, but whose domains are not.

    Parameters
    ----------
    path : Path
        A FASTA file from `scripts/label_disorder.py`, in lower case outside domains.
    """

    def __init__(self, path: Path) -> None:
        with prefix_errors(path):
            records = parse_fasta(read_lines(path))
            self.proteins = [record.sequence[:WINDOW] for record in records]
        #: The non-domain regions, by whether they are N-terminal.
        self.regions: dict[bool, list[str]] = {True: [], False: []}
        for protein in self.proteins:
            for match in _NON_DOMAIN_REGION.finditer(protein):
                self.regions[match.start() == 0].append(match[0].upper())

    def sample_protein(self, rng: np.random.Generator) -> Residues:
        """Sample a protein with `rng`, labelled `SOME_DOMAIN` or `UNASSIGNED`."""
        text = self.proteins[rng.integers(len(self.proteins))]
        is_outside = np.frombuffer(text.encode(), np.uint8) >= ord("a")
        residues = make_unlabelled_residues(text.upper(), SOME_DOMAIN)
        labels = residues["domain"]
        labels[binary_dilation(is_outside, iterations=OUTER_MARGIN)] = NO_LABEL
        labels[:SIGNAL_PEPTIDE_MARGIN] = NO_LABEL
        labels[~binary_dilation(~is_outside, iterations=INNER_MARGIN)] = UNASSIGNED
        return residues

    def sample_region(
        self, rng: np.random.Generator, is_n_terminal: bool, max_length: int
    ) -> Residues:
        """Sample a non-domain region with `rng`, and cut it to `max_length`.

        `is_n_terminal` selects among the regions that start a protein, or the others.
        """
        regions = self.regions[is_n_terminal] or [_FLEXIBLE_LINKER]
        sequence = regions[rng.integers(len(regions))]
        return make_unlabelled_residues(sequence[:max_length], UNASSIGNED)


def _sample_type(probabilities: dict[str, float], rng: np.random.Generator) -> str:
    return rng.choice(list(probabilities), p=list(probabilities.values()))


def _sample_crop(residues: Residues, length: int, rng: np.random.Generator) -> Residues:
    start = rng.integers(max(len(residues) - length, 0) + 1)
    return residues[start : start + length]


def extract_domains(residues: Residues, rng: np.random.Generator) -> Residues:
    """Return one random domain of `residues`, or two neighbouring ones."""
    labels = residues["domain"]
    if labels.max() < 0:
        return residues
    # Uniform over domains, so that small ones are as common as fragments.
    first = rng.choice(np.unique(labels[labels >= 0]))
    last = first + (rng.random() < TWO_DOMAIN_PROBABILITY)
    indices = np.flatnonzero((labels == first) | (labels == last))
    if rng.random() < SPLICE_PROBABILITY:
        return residues[indices]
    return residues[indices[0] : indices[-1] + 1]


def trim_termini(residues: Residues, rng: np.random.Generator) -> Residues:
    """Remove fewer than `MAX_TRIM` of `residues` from each end."""
    return residues[rng.integers(MAX_TRIM) : len(residues) - rng.integers(MAX_TRIM)]


def mutate_residues(
    residues: Residues, rng: np.random.Generator, rate: float
) -> Residues:
    """Return a copy of `residues` with each one substituted with probability `rate`."""
    residues = residues.copy()
    is_mutated = rng.random(len(residues)) < rate
    residues["amino_acid"][is_mutated] = rng.choice(_AMINO_ACID_CODES, is_mutated.sum())
    return residues


def make_negative_example(
    residues: Residues, rng: np.random.Generator, negative_type: str | None = None
) -> Residues:
    """Make a sequence that cannot fold from the residues of a chain's domains.

    Parameters
    ----------
    residues : ndarray
        The chain. Its composition is kept, so that it does not reveal the label.
    rng : Generator
        The source of randomness.
    negative_type : str, optional
        A key of `NEGATIVE_TYPES`, by default a random one. A domain that is too short
        for a `fragment` is shuffled instead.

    Returns
    -------
    ndarray
        Residues that are all labelled `UNASSIGNED`.
    """
    negative_type = negative_type or _sample_type(NEGATIVE_TYPES, rng)
    labels, rate = residues["domain"], 0.0
    length = int(rng.integers(*NEGATIVE_LENGTHS))
    domain = residues[:0]
    if (labels >= 0).any():
        domain = residues[labels == rng.choice(labels[labels >= 0])]
        residues = residues[labels >= 0]
    max_fragment_length = min(FRAGMENT_LENGTHS[1], len(domain) // 2)
    if negative_type == "reversed":
        residues = _sample_crop(residues, length, rng)[::-1]
    elif negative_type == "fragment" and max_fragment_length > FRAGMENT_LENGTHS[0]:
        length = int(rng.integers(FRAGMENT_LENGTHS[0], max_fragment_length))
        is_leading = rng.random() < LEADING_FRAGMENT_PROBABILITY
        residues = domain[:length] if is_leading else _sample_crop(domain, length, rng)
    else:
        residues = residues[rng.permutation(len(residues))[:length]]
    if negative_type == "repeat":
        motif = residues[: rng.integers(MAX_MOTIF_LENGTH) + 1]
        residues, rate = np.resize(motif, length), rng.uniform(0, MAX_MOTIF_DIVERGENCE)
    negative = make_unlabelled_residues(get_sequence(residues), UNASSIGNED)
    return mutate_residues(negative, rng, rate)


def _separate_part(part: Residues, others: Sequence[Residues]) -> Residues:
    """Copy `part`, number its domains after those of `others`, and move it away."""
    part = part.copy()
    domain_count = max(other["domain"].max(initial=-1) for other in others) + 1
    part["domain"][part["domain"] >= 0] += max(domain_count, 0)
    part["point"] += PART_OFFSET * len(others)
    return part


def fuse_chains(
    residues: Residues,
    sample_chain: ChainSampler,
    natural_proteins: NaturalProteins | None,
    rng: np.random.Generator,
    fusion_type: str | None = None,
) -> Residues:
    """Make a multi-domain chain in which no domain spans two parts.

    Parameters
    ----------
    residues : ndarray
        The chain that supplies the first part.
    sample_chain : callable
        Returns another chain.
    natural_proteins : NaturalProteins or None
        The source of linkers. Without it, parts are joined directly.
    rng : Generator
        The source of randomness.
    fusion_type : str, optional
        By default, a random one. `domains` appends other chains' domains; `repeat`
        makes exact or diverged tandem copies of a domain; `sandwich` puts another
        domain between two such copies; `polyprotein` appends whole chains.
    """
    fusion_type = fusion_type or _sample_type(FUSION_TYPES, rng)
    divergence = rng.choice(COPY_DIVERGENCES)

    def sample_part(is_whole: bool = False) -> Residues:
        part = sample_chain() if is_whole else extract_domains(sample_chain(), rng)
        # The first residues, such as a methionine, would reveal the junction.
        return part[rng.integers(1, 5) :]

    if fusion_type in ("repeat", "sandwich"):
        residues = extract_domains(residues, rng)
    if fusion_type == "repeat":
        count = rng.geometric(REPEAT_END_PROBABILITY)
        additions = [mutate_residues(residues, rng, divergence) for _ in range(count)]
    elif fusion_type == "sandwich":
        additions = [sample_part(), mutate_residues(residues, rng, divergence)]
    elif fusion_type == "polyprotein":
        additions, length = [], rng.integers(*POLYPROTEIN_LENGTHS) - len(residues)
        # The bound ends the loop if all chains are too short to add any residue.
        while sum(map(len, additions)) < length and len(additions) < length:
            additions.append(sample_part(is_whole=True))
    else:
        count = rng.geometric(FUSION_END_PROBABILITY)
        additions = [sample_part() for _ in range(count)]

    parts = [residues]
    for addition in additions:
        if sum(map(len, parts)) > POLYPROTEIN_LENGTHS[1]:
            break
        if natural_proteins is not None and rng.random() < LINKER_PROBABILITY:
            max_length = rng.choice(MAX_LINKER_LENGTHS)
            parts.append(natural_proteins.sample_region(rng, False, max_length))
        parts.append(_separate_part(addition, parts))
    return np.concatenate(parts)


def insert_domain(
    residues: Residues, sample_chain: ChainSampler, rng: np.random.Generator
) -> Residues:
    """Insert a domain from `sample_chain` into `residues`, at a loop's Gly or Pro."""
    interior = residues["amino_acid"][INSERTION_MARGIN:-INSERTION_MARGIN]
    sites = np.flatnonzero(np.isin(interior, [b"G", b"P"])) + INSERTION_MARGIN
    if len(sites) == 0:
        return residues
    insertion = _separate_part(extract_domains(sample_chain(), rng)[2:], [residues])
    site = rng.choice(sites)
    return np.concatenate([residues[:site], insertion, residues[site:]])


def add_tails(
    residues: Residues,
    natural_proteins: NaturalProteins | None,
    rng: np.random.Generator,
) -> Residues:
    """Add a tag, a region of `natural_proteins` or nothing to `residues`' ends."""

    def sample_tail(is_n_terminal: bool) -> Residues:
        value = rng.random()
        if value < TAG_PROBABILITY:
            tag = rng.choice(N_TAGS if is_n_terminal else C_TAGS)
            return make_unlabelled_residues(tag, UNASSIGNED)
        if value < TAG_PROBABILITY + NATURAL_TAIL_PROBABILITY and natural_proteins:
            return natural_proteins.sample_region(rng, is_n_terminal, MAX_TAIL_LENGTH)
        return make_unlabelled_residues("")

    return np.concatenate([sample_tail(True), residues, sample_tail(False)])
