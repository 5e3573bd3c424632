"""Writers of constructs: a chain's table, the run's table, and a FASTA to order."""

from collections.abc import Iterator, Sequence
from typing import Any

from Bio.Data.IUPACData import protein_weights
from Bio.SeqUtils.ProtParam import ProteinAnalysis

from respre_domain.constructs.design import MIN_DOMAIN_CONFIDENCE, design_constructs
from respre_domain.core.domains import Segment
from respre_domain.core.prediction import ChainResult
from respre_domain.core.regions import Construct
from respre_domain.formats.fasta import SequenceRecord, format_fasta
from respre_domain.formats.spreadsheet import format_tsv_line
from respre_domain.formats.writers.summary import ChainSummary, RunSummary
from respre_domain.formats.writers.tables import format_record

_PROPERTY_COLUMNS = ("mass", "pi", "extinction", "cysteines")
RUN_COLUMNS = (
    *("chain_id", "rank", "recommended", "confidence", "domains", "domain_rank"),
    *("chopping", "start", "end", "numbering", "sequence_start", "sequence_end"),
    *("length", *_PROPERTY_COLUMNS, "notes", "sequence"),
)
CHAIN_COLUMNS = (
    *("chain_id", "domains", "rank", "start", "end", "chopping", "length"),
    *("notes", "sequence", "recommended", "confidence", *_PROPERTY_COLUMNS),
)
#: The columns of a chain's table that have another name in the run's table.
_RUN_COLUMN_NAMES = {
    "rank": "domain_rank",
    "start": "sequence_start",
    "end": "sequence_end",
}


def format_constructs(
    result: ChainResult, min_domain_confidence: float = MIN_DOMAIN_CONFIDENCE
) -> str:
    """Format one chain's table of constructs.

    Parameters
    ----------
    result
        The chain's prediction.
    min_domain_confidence
        No construct is proposed for a domain of lower confidence.

    Returns
    -------
    str
        The rows of each domain in turn, and then those of each run of domains.
    """
    constructs = design_constructs(result, min_domain_confidence)
    constructs.sort(
        key=lambda construct: (len(construct.domains) > 1, construct.domains)
    )
    lines = [
        format_record(
            {name: record[_RUN_COLUMN_NAMES.get(name, name)] for name in CHAIN_COLUMNS}
        )
        for record in make_construct_records(
            ChainSummary.from_result(result), constructs
        )
    ]
    return format_tsv_line(CHAIN_COLUMNS) + "".join(lines)


def format_all_constructs(result: ChainResult) -> str:
    """Return `format_constructs` of `result`, including its doubtful domains."""
    return format_constructs(result, min_domain_confidence=0)


def format_constructs_table(summary: RunSummary) -> Iterator[str]:
    """Yield the lines of `constructs.tsv`: each chain of `summary`, its best first."""
    yield format_tsv_line(RUN_COLUMNS)
    for chain in summary.chains:
        for record in make_construct_records(chain, chain.constructs or ()):
            yield format_record({name: record[name] for name in RUN_COLUMNS})


def format_constructs_fasta(summary: RunSummary) -> Iterator[str]:
    """Yield the recommended constructs of `summary` whose sequence is known."""
    for chain in summary.chains:
        name = "_".join(chain.row["chain_id"].split())
        yield format_fasta(
            SequenceRecord(f"{name}_{record['chopping']}", record["sequence"])
            for record in make_recommended_records(chain)
            if record["sequence"]
        )


def make_recommended_records(chain: ChainSummary) -> Iterator[dict[str, Any]]:
    """Yield `make_construct_records` for the recommended constructs of `chain`."""
    recommended = [item for item in chain.constructs or () if item.recommended]
    return make_construct_records(chain, recommended)


def make_construct_records(
    chain: ChainSummary, constructs: Sequence[Construct]
) -> Iterator[dict[str, Any]]:
    """Build the rows of `constructs.tsv`, with numbers as numbers.

    Parameters
    ----------
    chain
        The chain, which gives the id, the sequence and the numbering.
    constructs
        Its constructs. `rank` counts them in this order.

    Yields
    ------
    dict
        By `RUN_COLUMNS`. An unknown value is None.
    """
    if not constructs:
        return
    choppings = chain.format_choppings(Segment(c.start, c.stop) for c in constructs)
    for index, construct in enumerate(constructs):
        sequence = construct.filled_sequence
        if sequence is None:
            sequence = chain.sequence[construct.start : construct.stop]
        length = len(sequence) or None
        sequence = sequence if sequence.strip("X") else ""
        yield {
            "chain_id": chain.row["chain_id"],
            "rank": index + 1,
            "recommended": construct.recommended,
            "confidence": construct.confidence,
            "domains": "+".join(map(str, construct.domains)),
            "domain_rank": construct.domain_rank,
            "chopping": choppings[index],
            "start": chain.get_residue_number(construct.start),
            "end": chain.get_residue_number(construct.stop - 1),
            "numbering": chain.numbering,
            "sequence_start": construct.start + 1,
            "sequence_end": construct.stop,
            "length": length,
            **_compute_properties(sequence),
            "notes": ",".join(construct.notes),
            "sequence": sequence,
        }


def _compute_properties(sequence: str) -> dict[str, float | None]:
    """All are None if the sequence is empty or has a residue of unknown mass."""
    if not sequence or not protein_weights.keys() >= set(sequence):
        return dict.fromkeys(_PROPERTY_COLUMNS)
    analysis = ProteinAnalysis(sequence)
    reduced_extinction, _ = analysis.molar_extinction_coefficient()
    return {
        "mass": analysis.molecular_weight(),
        "pi": analysis.isoelectric_point(),
        "extinction": reduced_extinction,
        "cysteines": sequence.count("C"),
    }
