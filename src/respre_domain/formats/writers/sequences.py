"""Writers of the domains' FASTA, the alignment's A3M and the contacts' CASP RR."""

import logging
from collections.abc import Iterator

import numpy as np

from respre_domain.core.prediction import ChainResult
from respre_domain.core.target import MIN_CONTACT_SEPARATION, Alignment, Target
from respre_domain.formats.fasta import SequenceRecord, format_fasta, wrap_sequence
from respre_domain.formats.writers.summary import ChainSummary, RunSummary

logger = logging.getLogger(__name__)

#: An RR file lists the most probable pairs, at most this many times the chain's length.
MAX_RR_PAIRS_PER_RESIDUE = 100
#: A lower probability would be written as zero.
_MIN_RR_PROBABILITY = 5e-7
_RR_SEQUENCE_WIDTH = 50


def format_domain_fasta(result: ChainResult) -> str:
    """Return a FASTA record for each domain of `result`, with its segments joined."""
    return format_fasta(_make_domain_records(ChainSummary.from_result(result)))


def format_merged_fasta(summary: RunSummary) -> Iterator[str]:
    """Yield the records of `format_domain_fasta` for every chain of `summary`."""
    omitted_count = 0
    for chain in summary.chains:
        if chain.sequence:
            yield format_fasta(_make_domain_records(chain))
        else:
            omitted_count += 1
    if omitted_count:
        logger.warning(
            "The merged FASTA lacks %d chains from release 0.2.0, which stored no "
            "sequences; predict them again to add them",
            omitted_count,
        )


def _make_domain_records(chain: ChainSummary) -> Iterator[SequenceRecord]:
    name = "_".join(chain.row["chain_id"].split())
    for domain in chain.domains:
        segments = (chain.sequence[start:stop] for start, stop in domain.segments)
        header = (f"{name}_{domain.number}", domain.chopping, domain.family)
        yield SequenceRecord(" ".join(filter(None, header)), "".join(segments))


def format_a3m(target: Target) -> str:
    """Return the alignment of `target` as A3M, without insertions or row names."""
    alignment = target.alignment or Alignment.from_query(target.sequence)
    query, *homologues = alignment.rows(target.sequence)
    records = (f">row{number}\n{row}\n" for number, row in enumerate(homologues, 2))
    return f">{target.id}\n{query}\n" + "".join(records)


def format_rr(result: ChainResult) -> str:
    """Format a contact map in CASP's RR format.

    Parameters
    ----------
    result
        A prediction that has `contacts`.

    Returns
    -------
    str
        The pairs by decreasing probability, counted along the sequence from 1.
    """
    target, contacts = result.target, result.contacts
    assert contacts is not None
    is_listed = np.triu(contacts, MIN_CONTACT_SEPARATION) >= _MIN_RR_PROBABILITY
    pairs, probabilities = np.argwhere(is_listed) + 1, contacts[is_listed]
    ranking = np.argsort(-probabilities, kind="stable")
    top = ranking[: MAX_RR_PAIRS_PER_RESIDUE * len(contacts)]
    rows = zip(pairs[top].tolist(), probabilities[top].tolist(), strict=True)
    lines = [
        "PFRMAT RR",
        f"TARGET {target.id}",
        "AUTHOR respre-domain",
        "METHOD Probability that two residues' C-beta atoms lie within 8 Angstroms",
        "MODEL 1",
        *wrap_sequence(target.sequence, _RR_SEQUENCE_WIDTH),
        *(f"{i} {j} 0 8 {probability:.6f}" for (i, j), probability in rows),
        "END",
    ]
    return "\n".join(lines) + "\n"
