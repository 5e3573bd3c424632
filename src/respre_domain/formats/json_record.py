"""Writing and reading the JSON file of one prediction (`--save json`)."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from respre_domain.core.domains import Domains, Segment
from respre_domain.core.errors import InputError
from respre_domain.core.prediction import ChainResult, Split
from respre_domain.core.regions import get_end_intervals
from respre_domain.formats.text import prefix_errors

FORMAT_VERSION = 2


class SavedPrediction(NamedTuple):
    """The fields of a JSON file that `evaluate` reads, indexed along its `sequence`."""

    path: Path
    sequence: str
    domains: Domains
    scores: dict[str, Float[np.ndarray, " length"]]
    #: As in `ChainResult`. Both are empty in a file of format version 1.
    domain_confidences: tuple[float, ...]
    boundary_intervals: dict[int, tuple[int, int]]


def _to_inclusive_ranges(segments: Sequence[Segment]) -> list[list[int]]:
    return [[start + 1, stop] for start, stop in segments]


def _build_split_tree(splits: Sequence[Split]) -> list[dict[str, Any]]:
    """The splits as nested nodes. Only a very long chain has several roots."""
    roots: list[dict[str, Any]] = []
    leaves: dict[tuple[Segment, ...], dict[str, Any]] = {}
    for split in splits:
        segments = split.first + split.second
        parent = Domains(max(stop for _, stop in segments), (segments,)).segments[0]
        if (node := leaves.pop(parent, None)) is None:
            roots.append(node := {"segments": _to_inclusive_ranges(parent)})
        parts = split.first, split.second
        children = {part: {"segments": _to_inclusive_ranges(part)} for part in parts}
        node.update(
            continuous=split.continuous,
            score=round(split.score, 4),
            children=list(children.values()),
        )
        leaves.update(children)
    return roots


def _list_intervals(prediction: ChainResult) -> list[list[dict[str, list[int]]]]:
    """For each segment, the 80% intervals of its first and last residue, from 1."""

    def get_ends(segment: Segment) -> dict[str, list[int]]:
        start, stop = get_end_intervals(prediction, segment)
        return {"start": [value + 1 for value in start], "end": list(stop)}

    domains = prediction.domains.segments if prediction.boundary_intervals else ()
    return [[get_ends(segment) for segment in domain] for domain in domains]


def format_json(prediction: ChainResult, provenance: Mapping[str, Any]) -> str:
    """Format a prediction, without its contacts, as one line of JSON.

    Parameters
    ----------
    prediction
        The chain's prediction.
    provenance
        The run's version, options and digests, for the key of that name.

    Returns
    -------
    str
    """
    target = prediction.target
    confidence = round(prediction.confidence, 4) if prediction.calibrated else None
    record = {
        "format_version": FORMAT_VERSION,
        "chain_id": target.id,
        "sequence": target.sequence,
        "sequence_md5": target.sequence_md5,
        "nres": len(target.sequence),
        "ndom": len(prediction.domains),
        "chopping": prediction.chopping,
        "domains": [
            _to_inclusive_ranges(domain) for domain in prediction.domains.segments
        ],
        "numbering": target.structure and target.structure.numbering,
        "confidence": confidence,
        "domain_confidences": [
            round(value, 4) for value in prediction.domain_confidences
        ],
        "boundary_intervals": _list_intervals(prediction),
        "domain_families": prediction.domain_families,
        "method": prediction.method,
        "scheme": prediction.scheme,
        "neff": prediction.neff,
        "flags": prediction.flags,
        "not_predicted": prediction.not_predicted,
        "tags": [
            {"name": name, "range": [start + 1, stop]}
            for start, stop, name in prediction.tags
        ],
        "templates": [asdict(template) for template in prediction.templates],
        "split_tree": _build_split_tree(prediction.splits),
        "scores": {
            name: values.astype(float).round(4).tolist()
            for name, values in prediction.scores.items()
        },
        "time_sec": round(prediction.time_sec, 3),
        "provenance": {
            "input": target.source,
            "model": prediction.model,
            "device": prediction.device,
            "arithmetic": prediction.arithmetic,
            **provenance,
        },
    }
    return json.dumps(record) + "\n"


def read_saved_prediction(path: Path) -> SavedPrediction:
    """Read a file that `format_json` wrote, in any format version.

    Parameters
    ----------
    path
        The file. `InputError` is raised if it is damaged, or from a newer release.

    Returns
    -------
    SavedPrediction
    """
    with prefix_errors(path):
        try:
            fields = json.loads(path.read_bytes())
            if (version := fields["format_version"]) <= FORMAT_VERSION:
                return _parse_fields(path, fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError("is not a record written by --save json") from error
        raise InputError(
            f"format version {version} needs a newer respre-domain; "
            f"this one reads up to {FORMAT_VERSION}"
        )


def _parse_fields(path: Path, fields: Mapping[str, Any]) -> SavedPrediction:
    sequence = fields["sequence"]
    segments = tuple(
        tuple(Segment(first - 1, last) for first, last in domain)
        for domain in fields["domains"]
    )
    scores = {
        name: np.array(values, float) for name, values in fields["scores"].items()
    }
    confidences = tuple(map(float, fields.get("domain_confidences", ())))
    if len(confidences) not in (0, len(segments)):
        raise ValueError(f"{len(confidences)} confidences for {len(segments)} domains")
    if any(values.shape != (len(sequence),) for values in scores.values()):
        raise ValueError(f"a score's length is not the sequence's, {len(sequence)}")

    intervals: dict[int, tuple[int, int]] = {}
    saved = fields.get("boundary_intervals", ())
    for domain, domain_intervals in zip(segments, saved, strict=bool(saved)):
        for (start, stop), ends in zip(domain, domain_intervals, strict=True):
            (lowest, highest), (low, high) = ends["start"], ends["end"]
            intervals[start], intervals[stop] = (lowest - 1, highest - 1), (low, high)
    domains = Domains(len(sequence), segments)
    return SavedPrediction(path, sequence, domains, scores, confidences, intervals)
