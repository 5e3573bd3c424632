"""Reading CATH's domain boundaries, and joining them to the wwPDB's sequences."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from respre_domain.core.domains import Domains
from respre_domain.core.errors import InputError
from respre_domain.formats.fasta import SequenceRecord, parse_fasta
from respre_domain.formats.manifest import ManifestRow
from respre_domain.formats.sequence import parse_protein_sequence
from respre_domain.formats.text import prefix_errors, read_lines

logger = logging.getLogger(__name__)

#: An extended PDB id. `pdb_00001chm` is the same entry as `1chm`.
_EXTENDED_ID = "(?i:pdb)_[0-9A-Za-z]{8}"
_SEQRES_ID = re.compile(rf"(?P<entry>{_EXTENDED_ID}|[^_]*)_?(?P<chain>.*)")
_RANGES = r"\d+-\d+(\s*,\s*\d+-\d+)*"
#: A line of `cath-domain-boundaries-seqreschopping.txt`: `1chmA01<TAB>2-156,300-310`,
#: also as a spreadsheet saves it.
BOUNDARY_LINE = re.compile(
    rf'"?(?P<entry>{_EXTENDED_ID}|\w{{4}})_?(?P<chain>\w+)\d\d'
    rf'[\s,;"]+(?P<ranges>{_RANGES})[\s,;"]*'
)


def _format_chain_name(match: re.Match[str]) -> str:
    """Return CATH's name for a matched entry and chain, such as `1chmA`."""
    return match["entry"].lower().removeprefix("pdb_0000") + match["chain"]


def _read_choppings(paths: Iterable[Path]) -> dict[str, str]:
    """Return each chain's chopping, by its name."""
    domains: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        with prefix_errors(path):
            for name, domain in _read_domains(path):
                if domain not in domains[name]:
                    domains[name].append(domain)
    return {name: ",".join(parts) for name, parts in domains.items()}


def _read_domains(path: Path) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(map(str.strip, read_lines(path)), 1):
        if match := BOUNDARY_LINE.fullmatch(line):
            yield _format_chain_name(match), match["ranges"].replace(",", "_")
        elif line.strip(",;") and not line.startswith("#"):
            cause = f"{line[:40]!r} is not a domain id with its ranges"
            raise InputError(f"line {number}: {cause}")


def _read_seqres(paths: Iterable[Path]) -> Iterator[tuple[str, SequenceRecord]]:
    """Yield each record and its name: `1chmA` for `1chm_A` and `pdb_00001chm_A`."""
    for path in paths:
        with prefix_errors(path):
            for record in parse_fasta(read_lines(path)):
                if match := _SEQRES_ID.fullmatch(record.id):
                    yield _format_chain_name(match), record


def read_cath(
    boundaries: Sequence[Path], sequences: Sequence[Path]
) -> Iterator[ManifestRow]:
    """Join CATH's choppings to their sequences.

    Parameters
    ----------
    boundaries : sequence of Path
        Files like `cath-domain-boundaries-seqreschopping.txt`.
    sequences : sequence of Path
        Files like the wwPDB's `pdb_seqres.txt` or `pdb_seqres.fasta.gz`.

    Yields
    ------
    ManifestRow
        Each chain that is in both. CATH lags the PDB, so a few chains never match,
        and a warning counts them.
    """
    choppings = _read_choppings(boundaries)
    mismatch_count = 0
    for name, record in _read_seqres(sequences):
        if (chopping := choppings.pop(name, None)) is None:
            continue
        try:
            sequence = parse_protein_sequence(record.sequence)
            domains = Domains.parse(chopping, len(sequence))
        except InputError:
            mismatch_count += 1
            continue
        yield ManifestRow(
            name, sequence, domains=domains, scheme="cath", cluster=f"id:{name}"
        )
    if choppings or mismatch_count:
        message = "Skipped %d CATH chains with no sequence and %d that do not fit it"
        logger.warning(message, len(choppings), mismatch_count)
