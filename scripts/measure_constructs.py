"""Fit the constructs' confidence, and measure how often a proposal was crystallised.

    python scripts/measure_constructs.py pair swissprot.fasta valid.tsv \
        --exclude train.tsv > pairs.tsv
    respre-domain predict pairs.tsv -o DIR --save json
    python scripts/measure_constructs.py fit pairs.tsv DIR
    python scripts/measure_constructs.py score pairs.tsv DIR

A PDB chain that is a segment of a full-length protein is a solved construct. A proposal
matches it if both ends are within ten residues. Most chains hold only their resolved
residues, so the clone may have been longer.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import numpy as np
import typer
from sklearn.linear_model import LogisticRegression

from respre_domain.constructs import design
from respre_domain.core.domains import Segment
from respre_domain.core.options import Column
from respre_domain.core.prediction import ChainResult
from respre_domain.core.regions import Construct
from respre_domain.core.tags import find_tags
from respre_domain.core.target import Target
from respre_domain.evaluation.bootstrap import bootstrap_estimates
from respre_domain.formats.fasta import parse_fasta
from respre_domain.formats.json_record import read_saved_prediction
from respre_domain.formats.manifest import read_manifest
from respre_domain.formats.spreadsheet import read_table
from respre_domain.formats.text import read_lines

#: The maximum distance between matching ends, in residues.
TOLERANCE = 10
#: The id of a whole PDB chain, and not of a domain that a database cut out of one.
PDB_CHAIN_ID = re.compile(r"(\d[a-z0-9]{3}\w+)(-[a-z]+)?")
#: A chain is aligned to the protein that has the most of its k-mers of this length.
KMER_LENGTH = 12
#: Shorter identical blocks may be chance, or part of a tag.
MIN_BLOCK_LENGTH = 6
#: The fraction of the chain, and of the protein's segment, that must be identical.
MIN_IDENTITY = 0.85
#: A truncated construct is at least this many residues shorter than its protein.
MIN_TRUNCATION = 30
MAX_PROTEIN_LENGTH = 2500
CONFIDENCE_BIN_EDGES = (0, 0.1, 0.2, 0.4, 0.6, 0.8, 1.01)

app = typer.Typer(help=__doc__)


class SolvedProtein(NamedTuple):
    """A protein's prediction, and its distinct solved constructs."""

    result: ChainResult
    solved: list[Segment]


def is_match(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether both ends of `first` are within `TOLERANCE` of those of `second`."""
    return max(abs(a - b) for a, b in zip(first, second, strict=True)) <= TOLERANCE


def is_assessable(proposal: Sequence[int], solved: Iterable[Segment]) -> bool:
    """Whether `proposal` and one of `solved` overlap by half of the shorter."""
    start, stop = proposal
    return any(
        2 * (min(stop, b) - max(start, a)) >= min(stop - start, b - a)
        for a, b in solved
    )


def locate_chain(chain: str, protein: str) -> Segment | None:
    """Return where `chain` lies in `protein`, allowing for tags, mutations and gaps."""
    matcher = SequenceMatcher(None, protein, chain, autojunk=False)
    blocks = [b for b in matcher.get_matching_blocks() if b.size >= MIN_BLOCK_LENGTH]
    start, stop = blocks[0].a, blocks[-1].a + blocks[-1].size
    identical_count = sum(block.size for block in blocks)
    is_same = identical_count >= MIN_IDENTITY * max(len(chain), stop - start)
    return Segment(start, stop) if is_same else None


def read_sequences(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each id and sequence of the manifest or FASTA file at `path`."""
    if path.suffix == ".tsv":
        return ((r["id"], r["sequence"]) for r in read_table(path, ("id", "sequence")))
    return ((record.id, record.sequence) for record in parse_fasta(read_lines(path)))


@app.command("pair")
def pair_chains(
    proteins: Path, manifests: list[Path], exclude: list[Path] | None = None
) -> None:
    """Print a manifest of the PROTEINS that contain a PDB chain of the MANIFESTS.

    A chain is omitted if half of it occurs in a row of a manifest given as --exclude.
    The order is pseudo-random, so the first rows are a sample of the whole.
    """
    chains: dict[str, str] = {}
    for manifest in manifests:
        for row_id, sequence in read_sequences(manifest):
            if match := PDB_CHAIN_ID.fullmatch(row_id):
                chains.setdefault(match[1], sequence)
    chain_ids_by_kmer = defaultdict(set)
    for chain_id, chain in chains.items():
        for start in range(len(chain) - KMER_LENGTH + 1):
            chain_ids_by_kmer[chain[start : start + KMER_LENGTH]].add(chain_id)

    def find_chains(sequence: str) -> dict[str, int]:
        starts = range(0, len(sequence), KMER_LENGTH)
        kmers = (sequence[start : start + KMER_LENGTH] for start in starts)
        counts = Counter(c for kmer in kmers for c in chain_ids_by_kmer.get(kmer, ()))
        return {
            c: n for c, n in counts.items() if 2 * n * KMER_LENGTH >= len(chains[c])
        }

    excluded = {
        chain_id
        for manifest in exclude or ()
        for _, sequence in read_sequences(manifest)
        for chain_id in find_chains(sequence)
    }
    best: dict[str, tuple[int, str, str]] = {}
    for protein_id, sequence in read_sequences(proteins):
        for chain_id, count in find_chains(sequence).items():
            if chain_id not in excluded and count > best.get(chain_id, (0,))[0]:
                best[chain_id] = count, protein_id, sequence
    solved: dict[tuple[str, str], list[Segment]] = defaultdict(list)
    for chain_id, (_, protein_id, sequence) in sorted(best.items()):
        if len(sequence) <= MAX_PROTEIN_LENGTH and (
            segment := locate_chain(chains[chain_id], sequence)
        ):
            known = solved[protein_id, sequence]
            if not any(is_match(segment, other) for other in known):
                known.append(segment)
    print("id\tsequence\tsolved")
    for protein_id, sequence in sorted(solved, key=lambda key: crc32(key[1].encode())):
        segments = solved[protein_id, sequence]
        ranges = ",".join(f"{start + 1}-{stop}" for start, stop in segments)
        print(protein_id, sequence, ranges, sep="\t")


def load_proteins(
    pairs: Path, directory: Path, neighbours: Path | None = None
) -> list[SolvedProtein]:
    """Join the manifest `pairs` with the JSON predictions in `directory`.

    The manifest `neighbours` gives the neighbours that the predictions were made from.
    """
    saved = {
        p.sequence: p for p in map(read_saved_prediction, directory.glob("*.json"))
    }
    rows = {row.id: row for row in read_manifest(neighbours)} if neighbours else {}
    proteins = []
    for row in read_table(pairs, ("id", "sequence", "solved")):
        if (prediction := saved.get(row["sequence"])) is None:
            continue
        target = Target(row["id"], row["sequence"])
        result = ChainResult(
            rows[target.id].read_target(Column.NEIGHBOURS) if rows else target,
            prediction.domains,
            confidence=np.nan,
            method="",
            scores={k: v.astype(np.float32) for k, v in prediction.scores.items()},
            domain_confidences=prediction.domain_confidences,
            boundary_intervals=prediction.boundary_intervals,
            tags=find_tags(target.sequence),
        )
        ranges = (text.split("-") for text in row["solved"].split(","))
        solved = [Segment(int(first) - 1, int(last)) for first, last in ranges]
        proteins.append(SolvedProtein(result, solved))
    if not proteins:
        raise typer.BadParameter(f"{directory} has no JSON file for a row of {pairs}")
    return proteins


def fit_weights(proteins: Sequence[SolvedProtein]) -> dict[str, float]:
    """Fit a logistic regression on the assessable candidates of `proteins`."""
    features, labels = [], []
    for result, solved in proteins:
        for candidate in design.ConstructDesigner(result).list_candidates(0):
            if is_assessable(candidate.segment, solved):
                features.append(candidate.features)
                labels.append(any(is_match(candidate.segment, s) for s in solved))
    model = LogisticRegression(fit_intercept=False, max_iter=1000).fit(features, labels)
    return dict(
        zip(design.FEATURE_NAMES, model.coef_[0].round(3).tolist(), strict=True)
    )


@app.command("fit")
def write_weights(pairs: Path, directory: Path) -> None:
    """Fit the confidence on the predictions of PAIRS in DIRECTORY, and install it."""
    proteins = load_proteins(pairs, directory)
    content = {"protein_count": len(proteins), "weights": fit_weights(proteins)}
    design.WEIGHTS_PATH.write_text(json.dumps(content, indent=2) + "\n")


def format_rate(name: str, hits: Sequence[int], totals: Sequence[int]) -> str:
    """Return a row with sum(`hits`) / sum(`totals`) and its 95% interval."""
    if not sum(totals):
        return f"{name}\t0"
    (rate,) = bootstrap_estimates(
        lambda weights: {"rate": weights @ hits / (weights @ totals)},
        np.array(totals) > 0,
    )
    return f"{name}\t{sum(totals)}\t{rate.value:.2f}\t{rate.low:.2f}\t{rate.high:.2f}"


@app.command("score")
def print_scores(pairs: Path, directory: Path, neighbours: Path | None = None) -> None:
    """Score the constructs of the predictions of PAIRS in DIRECTORY.

    For predictions from a manifest's neighbours, give that manifest as --neighbours.
    """
    proteins = load_proteins(pairs, directory, neighbours)
    designs = [design.design_constructs(result) for result, _ in proteins]

    def select(keep: Callable[[Construct], bool]) -> list[list[Segment]]:
        return [[Segment(c.start, c.stop) for c in cs if keep(c)] for cs in designs]

    proposals = {
        "any": select(lambda construct: True),
        "best for its domains": select(lambda construct: construct.domain_rank == 1),
        "recommended": select(lambda construct: construct.recommended),
        "a predicted domain": [
            [Segment(domain[0].start, domain[-1].stop) for domain in r.domains.segments]
            for r, _ in proteins
        ],
    }
    print("solved constructs: proposals\tcount\tmatched\tlow\thigh\tper protein")
    for subset, min_truncation in {"all": 0, "truncated": MIN_TRUNCATION}.items():
        truths = [
            [s for s in solved if r.domains.length - s.stop + s.start >= min_truncation]
            for r, solved in proteins
        ]
        for name, offered in proposals.items():
            by_protein = list(zip(truths, offered, strict=True))
            hits = [
                sum(any(is_match(s, o) for o in os) for s in ss)
                for ss, os in by_protein
            ]
            rate = format_rate(f"{subset}: {name}", hits, list(map(len, truths)))
            print(
                f"{rate}\t{np.mean([len(os) for ss, os in by_protein if ss] or 0):.1f}"
            )

    outcomes = np.array(
        [
            (c.confidence, any(is_match((c.start, c.stop), s) for s in solved))
            for constructs, (_, solved) in zip(designs, proteins, strict=True)
            for c in constructs
            if c.confidence is not None and is_assessable((c.start, c.stop), solved)
        ]
    )
    confidences, matched = outcomes.reshape(-1, 2).T
    print("\nconfidence\tcount\tmean\tmatched")
    for low, high in pairwise(CONFIDENCE_BIN_EDGES):
        if (in_bin := (low <= confidences) & (confidences < high)).any():
            means = f"{confidences[in_bin].mean():.2f}\t{matched[in_bin].mean():.2f}"
            print(f"{low}-{min(high, 1)}\t{in_bin.sum()}\t{means}")
    brier = np.mean(np.square(confidences - matched))
    print(f"Brier score {brier:.3f}, and {matched.var():.3f} for a constant")


if __name__ == "__main__":
    app()
