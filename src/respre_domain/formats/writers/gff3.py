"""Writer of regions as GFF3 features. Positions count along the sequence from 1."""

from collections.abc import Iterator
from urllib.parse import quote

from respre_domain.core.prediction import ChainResult
from respre_domain.core.regions import (
    DISORDER,
    DOMAIN,
    LINKER,
    MEMBRANE,
    NO_FAMILY,
    SIGNAL_PEPTIDE,
    TAG,
    Region,
)
from respre_domain.formats.writers.summary import ChainSummary, RunSummary

HEADER = "##gff-version 3\n"
#: The Sequence Ontology's term for each region type that is written.
FEATURE_TYPES = {
    DOMAIN: "polypeptide_domain",
    LINKER: "polypeptide_region",
    SIGNAL_PEPTIDE: "signal_peptide",
    MEMBRANE: "transmembrane_polypeptide_region",
    DISORDER: "intrinsically_unstructured_polypeptide_region",
    TAG: "polypeptide_motif",
}
#: The characters that a sequence id may hold unescaped, besides letters and digits.
_SAFE_ID_CHARACTERS = ".:^*$@!+_?-|"


def format_gff3(result: ChainResult) -> str:
    """Return the regions of `result`. The segments of one domain have the same ID."""
    return HEADER + "".join(_format_chain(ChainSummary.from_result(result)))


def format_merged_gff3(summary: RunSummary) -> Iterator[str]:
    """Yield the lines of `format_gff3` for every chain of `summary`."""
    yield HEADER
    for chain in summary.chains:
        yield from _format_chain(chain)


def _format_chain(chain: ChainSummary) -> Iterator[str]:
    row = chain.row
    name = quote(row["chain_id"], safe=_SAFE_ID_CHARACTERS)
    yield f"##sequence-region {name} 1 {row['nres']}\n"
    if row["not_predicted"]:
        yield f"# not predicted: {row['not_predicted']}\n"
    for region in chain.regions:
        if region.kind not in FEATURE_TYPES:
            continue
        if region.kind == DOMAIN:
            score, attributes = row["confidence"] or ".", f"ID={name}_{region.number}"
        else:
            score, attributes = ".", f"Note={region.kind}"
        attributes += f";method={row['method']}"
        attributes += "".join(
            f";{pair}" for pair in _format_optional_attributes(region)
        )
        feature = f"{name}\trespre-domain\t{FEATURE_TYPES[region.kind]}"
        for start, stop in region.segments:
            yield f"{feature}\t{start + 1}\t{stop}\t{score}\t.\t.\t{attributes}\n"


def _format_optional_attributes(region: Region) -> Iterator[str]:
    if region.chopping:
        yield f"chopping={quote(region.chopping)}"
    if region.confidence is not None:
        yield f"domain_confidence={region.confidence:.3f}"
    if region.family == NO_FAMILY:
        yield f"Note={NO_FAMILY}"
    elif region.family:
        yield f"Name={quote(region.family)}"
    elif region.kind == TAG:
        yield f"Name={region.note}"
