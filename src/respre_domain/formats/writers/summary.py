"""The per-chain summary that a result directory stores, for the run-wide writers."""

import json
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from respre_domain.core.domains import Domains, Segment
from respre_domain.core.prediction import ChainResult
from respre_domain.core.regions import (
    DISORDER,
    DOMAIN,
    Construct,
    Interface,
    Region,
    list_regions,
)
from respre_domain.core.tracks import TRACKS
from respre_domain.formats.domains_table import COLUMNS, make_row
from respre_domain.formats.spreadsheet import SpreadsheetRow

#: The values of a `numbering` column. `MIXED` marks a structure stored before release
#: 0.4.0: only its choppings are in author numbers, since the others were not stored.
SEQUENCE_NUMBERING, AUTHOR_NUMBERING, MIXED_NUMBERING = "sequence", "author", "mixed"
#: The prefix of residue data that include a Cα trace.
TRACE_MARKER = "*"


class ChainSummary(NamedTuple):
    """One chain's prediction, without its maps and scores.

    It is stored as a JSON array, so a new field goes last and has a default.
    """

    row: SpreadsheetRow
    regions: Sequence[Region]
    #: Empty in a result of release 0.2.0, which did not store it.
    sequence: str
    #: The tracks and the Cα trace, as `report.residue_data` encodes them.
    residue_data: str = ""
    #: A structure's author numbers, as the index and the number of each residue that
    #: does not continue the count. Empty if the residues count from 1.
    numbering_runs: Sequence[tuple[int, str]] = ()
    #: The best first. None if the result was stored before release 0.4.0.
    constructs: Sequence[Construct] | None = None
    #: Those within this chain, and those with later chains of its complex.
    interfaces: Sequence[Interface] = ()
    #: All chains of its complex, in order. Empty for a single chain.
    complex_chain_ids: Sequence[str] = ()
    #: The complex's downsampled PAE, in its first chain; see `report.residue_data`.
    pae_data: Mapping[str, Any] | None = None

    @classmethod
    def from_result(cls, result: ChainResult) -> "ChainSummary":
        """Summarize the row, regions, sequence and numbering of `result`."""
        structure = result.target.structure
        return cls(
            make_row(result),
            list_regions(result),
            result.target.sequence,
            numbering_runs=_find_numbering_runs(
                structure.numbering if structure else ()
            ),
        )

    @classmethod
    def from_json(cls, text: str) -> "ChainSummary":
        """Parse `json.dumps` of a summary, as any release wrote it, from `text`."""
        stored = cls(*json.loads(text))
        constructs = stored.constructs
        summary = stored._replace(
            row=dict.fromkeys(COLUMNS, "") | stored.row,
            regions=[Region(*fields) for fields in stored.regions],
            constructs=constructs and [Construct(*fields) for fields in constructs],
            interfaces=[Interface(*fields) for fields in stored.interfaces],
        )
        if "not_predicted" not in stored.row:
            summary.row["not_predicted"] = ",".join(_infer_not_predicted(summary))
        return summary

    @property
    def domains(self) -> list[Region]:
        """The regions that are domains."""
        return [region for region in self.regions if region.kind == DOMAIN]

    @property
    def has_structure(self) -> bool:
        """Whether the chain was predicted from coordinates."""
        return self.residue_data.startswith(TRACE_MARKER)

    @property
    def numbering(self) -> str:
        """The name of the numbering of `get_residue_number` and of the choppings."""
        if self.numbering_runs:
            return AUTHOR_NUMBERING
        is_mixed = "author_numbers" in self.row["flags"]
        return MIXED_NUMBERING if is_mixed else SEQUENCE_NUMBERING

    def get_residue_number(self, index: int) -> int | str:
        """Return the number of the residue at `index`, as text if it is like `52A`."""
        runs = self.numbering_runs or [(0, "1")]
        start, number = runs[bisect_right(runs, index, key=itemgetter(0)) - 1]
        return number if number[-1].isalpha() else int(number) + index - start

    def format_choppings(self, segments: Iterable[Segment]) -> list[str]:
        """Return each of `segments` as a chopping in the chain's numbering."""
        length, numbers = int(self.row["nres"]), None
        if self.numbering_runs:
            numbers = [str(self.get_residue_number(index)) for index in range(length)]
        return [Domains(length, ((part,),)).chopping(numbers) for part in segments]


@dataclass(frozen=True)
class RunSummary:
    """The input of a writer of one file for a whole result directory."""

    #: Every chain in the directory, in the order in which they were first predicted.
    chains: Iterable[ChainSummary]
    #: Returns the saved files, given a chain's id and an output type.
    list_saved_files: Callable[[str, str], list[Path]]
    #: The error messages and the settings of the latest run.
    failures: Sequence[str]
    provenance: Mapping[str, Any]


def _find_numbering_runs(numbering: Sequence[str]) -> list[tuple[int, str]]:
    """The residues whose number is not the previous one plus 1, counting from 1."""
    runs, expected = [], "1"
    for index, number in enumerate(numbering):
        if number != expected:
            runs.append((index, number))
        expected = "" if number[-1].isalpha() else str(int(number) + 1)
    return [(0, "1"), *runs] if runs and runs[0][0] else runs


def _infer_not_predicted(summary: ChainSummary) -> list[str]:
    """In release 0.3.0 only two methods had tracks, and in 0.2.0 none had."""
    if summary.sequence and summary.row["method"] in ("esm", "consensus"):
        return []
    has_plddt = any(region.mean_plddt is not None for region in summary.regions)
    return [track for track in TRACKS if not (track == DISORDER and has_plddt)]
