"""HTML views: the self-contained report of a result directory, and a notebook's view.

The report holds the chains as JSON, and its script draws only the current page of them.
"""

import base64
import hashlib
import math
import tomllib
from collections.abc import Iterator, Mapping
from importlib.resources import files
from typing import Any

import jinja2

from respre_domain.constructs.table import make_recommended_records
from respre_domain.core.prediction import ChainResult
from respre_domain.core.regions import DOMAIN, NO_FAMILY, UNASSIGNED, list_regions
from respre_domain.formats.writers.summary import TRACE_MARKER, ChainSummary, RunSummary
from respre_domain.formats.writers.viewers import COLOURS, UNASSIGNED_COLOUR
from respre_domain.report import residue_data, style

#: Further plots are omitted, so that a browser can still open the report.
MAX_PLOT_COUNT = 200
#: Likewise the tracks, traces and PAEs after this many characters of them.
MAX_ENCODED_LENGTH = 80_000_000
#: The chains' details are lines of this many to an element, which parses faster.
CHAINS_PER_BLOCK = 50

#: The report's scripts, which are concatenated in this order.
SCRIPTS = (
    "drawing.js",
    "decoding.js",
    "structure.js",
    "complex.js",
    "chain.js",
    "table.js",
)
_TABLE_COLUMNS = (
    *("chain_id", "nres", "ndom", "chopping", "confidence"),
    *("method", "scheme", "neff", "templates", "flags", "not_predicted"),
)
_REGION_FIELDS = (
    *("kind", "segments", "chopping", "number", "mean_plddt", "confidence"),
    *("intervals", "family", "note", "mean_pae"),
)
_CONSTRUCT_FIELDS = (
    *("domains", "chopping", "sequence_start", "sequence_end", "confidence", "length"),
    *("mass", "pi", "extinction", "cysteines", "notes"),
)


def format_report(summary: RunSummary) -> Iterator[str]:
    """Format `report.html`, whose security policy lets it run only its own scripts.

    Parameters
    ----------
    summary
        The result directory. Its chains are read once.

    Yields
    ------
    str
        Consecutive parts of the page.
    """
    script = "\n".join(map(_read_resource, SCRIPTS))
    viewer = _read_resource("vendor/3Dmol-min.js")
    glossary = tomllib.loads(_read_resource("glossary.toml"))
    return _load_template("page.html").generate(
        chains=_ChainEncoder(summary),
        failures=summary.failures,
        provenance=summary.provenance,
        glossary=glossary,
        settings=_make_settings(glossary),
        style=_read_resource("page.css"),
        script=script,
        viewer=viewer,
        viewer_licence=_read_resource("vendor/3Dmol-LICENSE.txt"),
        hashes=[
            _encode_base64(hashlib.sha256(source.encode()).digest())
            for source in (script, viewer)
        ],
    )


def format_notebook_html(result: ChainResult) -> str:
    """Return the bar and the regions of `result` as escaped HTML with no script."""
    return _load_template("notebook.html").render(
        prediction=result,
        length=result.domains.length,
        regions=[
            region for region in list_regions(result) if region.kind != UNASSIGNED
        ],
        overlay_colours=style.OVERLAY_COLOURS,
        get_domain_colours=style.get_domain_colours,
    )


class _ChainEncoder:
    """Streams the chains' details to the template, and collects their table rows."""

    def __init__(self, summary: RunSummary) -> None:
        self.summary = summary
        self.rows: list[dict[str, str]] = []
        self.has_structures = False
        self.plot_count = self.encoded_length = self.omitted_count = 0

    def iterate_details(self) -> Iterator[dict[str, Any]]:
        """Yield what the page parses of each chain only when it is displayed."""
        for chain in self.summary.chains:
            self.rows.append(_make_table_row(chain))
            details: dict[str, Any] = {
                "regions": [
                    _select_known(region._asdict(), _REGION_FIELDS)
                    for region in chain.regions
                ],
                "sequence": chain.sequence,
                "source": chain.row["source"],
                "numbering": chain.numbering,
                "numberingRuns": chain.numbering_runs,
                "constructs": _list_constructs(chain),
                "interfaces": [interface._asdict() for interface in chain.interfaces],
                "complexChainIds": chain.complex_chain_ids,
                "plot": self._encode_plot(chain),
            }
            if self._reserve_space(chain):
                self.has_structures |= chain.has_structure
                details |= {"residueData": chain.residue_data, "pae": chain.pae_data}
            yield details

    def _reserve_space(self, chain: ChainSummary) -> bool:
        """Whether the chain's encoded data fit within `MAX_ENCODED_LENGTH`."""
        self.encoded_length += len(chain.residue_data)
        self.encoded_length += len(chain.pae_data["values"]) if chain.pae_data else 0
        fits = self.encoded_length <= MAX_ENCODED_LENGTH
        self.omitted_count += bool(chain.residue_data) and not fits
        return fits

    def _encode_plot(self, chain: ChainSummary) -> str:
        if self.plot_count < MAX_PLOT_COUNT:
            for path in self.summary.list_saved_files(chain.row["chain_id"], "plot"):
                self.plot_count += 1
                return _encode_base64(path.read_bytes())
        return ""


def _make_table_row(chain: ChainSummary) -> dict[str, str]:
    """The values that the table sorts and filters by. `keywords` is not displayed."""
    families = dict.fromkeys(region.family for region in chain.regions if region.family)
    keywords = {region.kind for region in chain.regions} - {DOMAIN, UNASSIGNED}
    keywords |= {region.note for region in chain.regions if region.note}
    keywords |= families.keys() & {NO_FAMILY}
    conditions = {
        "no domain": not chain.domains,
        "discontinuous": any(len(domain.segments) > 1 for domain in chain.domains),
        "not predicted": chain.row["not_predicted"],
    }
    keywords |= {keyword for keyword, applies in conditions.items() if applies}
    return {name: chain.row[name] for name in _TABLE_COLUMNS} | {
        "families": ", ".join(name for name in families if name != NO_FAMILY),
        "keywords": ",".join(sorted(keywords)),
    }


def _list_constructs(chain: ChainSummary) -> list[dict[str, Any]] | None:
    """The recommended ones. `sequence` is omitted if it is a slice of the chain."""
    if chain.constructs is None:
        return None
    constructs = []
    for record in make_recommended_records(chain):
        constructs.append(_select_known(record, _CONSTRUCT_FIELDS))
        start, stop = record["sequence_start"] - 1, record["sequence_end"]
        if record["sequence"] != chain.sequence[start:stop]:
            constructs[-1]["sequence"] = record["sequence"]
    return constructs


def _select_known(fields: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """The named fields, rounded, without None, NaN and empty lists."""
    selected = {}
    for name in names:
        match value := fields[name]:
            case float() if math.isfinite(value):
                selected[name] = round(value, 3)
            case float() | None | []:
                pass
            case _:
                selected[name] = value
    return selected


def _make_settings(glossary: Mapping[str, Mapping[str, str]]) -> dict[str, Any]:
    return {
        "domainColours": list(map(style.get_domain_colours, range(len(COLOURS)))),
        "unassignedColour": f"#{UNASSIGNED_COLOUR}",
        "overlayColours": style.OVERLAY_COLOURS,
        "tracks": {name: track._asdict() for name, track in style.TRACKS.items()},
        "maxPae": style.MAX_PAE,
        "paeColours": style.PAE_COLOURS,
        "definitions": {
            term: text for terms in glossary.values() for term, text in terms.items()
        },
        "chainsPerBlock": CHAINS_PER_BLOCK,
        "trackLevels": residue_data.TRACK_LEVELS,
        "coordinateUnit": residue_data.COORDINATE_UNIT,
        "missingCoordinate": residue_data.MISSING_COORDINATE,
        "traceMarker": TRACE_MARKER,
    }


def _load_template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string(_read_resource(name))


def _read_resource(name: str) -> str:
    return (files(__package__) / name).read_text(encoding="utf-8")


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
