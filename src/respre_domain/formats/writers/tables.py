"""Writers of `domains.tsv`, `regions.tsv` and `interfaces.tsv`."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

from respre_domain.core.regions import DOMAIN, Interface, Region
from respre_domain.formats.domains_table import COLUMNS, format_row
from respre_domain.formats.spreadsheet import escape_formula, format_tsv_line
from respre_domain.formats.writers.summary import ChainSummary, RunSummary

#: The last six have the names that TED's pipeline gives them.
REGION_COLUMNS = (
    *("chain_id", "kind", "chopping", "confidence", "length"),
    *("start_interval", "end_interval", "mean_plddt", "family"),
    *("domain", "start", "end", "numbering", "sequence_start", "sequence_end"),
    *("note", "mean_pae", "md5_domain", "num_segments", "num_helix", "num_strand"),
    *("packing_density", "normed_radius_gyration"),
)
#: The decimals of the columns that do not have three.
_DECIMALS = {"mean_plddt": 1, "mean_pae": 1, "mass": 1, "pi": 2}


def format_domains_table(summary: RunSummary) -> Iterator[str]:
    """Yield the lines of `domains.tsv`: a row for each chain of `summary`."""
    yield format_tsv_line(COLUMNS)
    for chain in summary.chains:
        yield format_row(chain.row)


def format_regions_table(summary: RunSummary) -> Iterator[str]:
    """Yield the lines of `regions.tsv`: a row for each region in `summary`."""
    yield format_tsv_line(REGION_COLUMNS)
    for chain in summary.chains:
        for region in chain.regions:
            record = make_region_record(chain, region)
            # A spreadsheet takes `3-9` for a date, but not `3..9`.
            for name in ("start_interval", "end_interval"):
                record[name] = "_".join(f"{low}..{high}" for low, high in record[name])
            yield format_record(record)


def format_interfaces_table(summary: RunSummary) -> Iterator[str]:
    """Yield the lines of `interfaces.tsv`, or none if `summary` has no structure."""
    has_header = False
    for chain in summary.chains:
        if not has_header and chain.has_structure:
            has_header = True
            yield format_tsv_line(Interface._fields)
        for interface in chain.interfaces:
            yield format_record(interface._asdict())


def make_region_record(chain: ChainSummary, region: Region) -> dict[str, Any]:
    """Build a row of `regions.tsv`, with numbers as numbers.

    Parameters
    ----------
    chain
        The chain, which gives the id, the sequence and the numbering.
    region
        One of its regions.

    Returns
    -------
    dict
        By `REGION_COLUMNS`. An unknown float is NaN, and any other unknown value None.
        An interval column is a list of `(low, high)`, one for each segment.
    """
    get_number = chain.get_residue_number
    start, stop = region.segments[0][0], region.segments[-1][1]
    starts, stops = region.intervals[0::2], region.intervals[1::2]
    is_domain, md5 = region.kind == DOMAIN, None
    if is_domain and chain.sequence.strip("X"):
        residues = "".join(chain.sequence[a:b] for a, b in region.segments)
        md5 = hashlib.md5(residues.encode(), usedforsecurity=False).hexdigest()
    return {
        "chain_id": chain.row["chain_id"],
        "kind": region.kind,
        "chopping": region.chopping,
        "confidence": _replace_none_with_nan(region.confidence),
        "length": region.length,
        "start_interval": [(get_number(low), get_number(high)) for low, high in starts],
        "end_interval": [(get_number(a - 1), get_number(b - 1)) for a, b in stops],
        "mean_plddt": _replace_none_with_nan(region.mean_plddt),
        "family": region.family,
        "domain": region.number,
        "start": get_number(start),
        "end": get_number(stop - 1),
        "numbering": chain.numbering,
        "sequence_start": start + 1,
        "sequence_end": stop,
        "note": region.note,
        "mean_pae": _replace_none_with_nan(region.mean_pae),
        "md5_domain": md5,
        "num_segments": len(region.segments) if is_domain else None,
        "num_helix": region.helix_count,
        "num_strand": region.strand_count,
        "packing_density": _replace_none_with_nan(region.packing_density),
        "normed_radius_gyration": _replace_none_with_nan(
            region.normed_radius_of_gyration
        ),
    }


def format_record(record: Mapping[str, Any]) -> str:
    """Format one line of a table.

    Parameters
    ----------
    record
        The values by column. None and NaN give an empty cell, a bool `yes` or `no`, and
        text that a spreadsheet would run as a formula gets an apostrophe.

    Returns
    -------
    str
    """
    return format_tsv_line(_format_cell(*item) for item in record.items())


def _format_cell(column: str, value: object) -> object:
    match value:
        case str():
            return escape_formula(value)
        case bool():
            return "yes" if value else "no"
        case float():
            return "" if math.isnan(value) else f"{value:.{_DECIMALS.get(column, 3)}f}"
    return value


def _replace_none_with_nan(value: float | None) -> float:
    return math.nan if value is None else value
