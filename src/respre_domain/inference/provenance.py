"""The provenance of a result: the options, weights and calibration that produced it."""

import json
from dataclasses import asdict
from importlib import metadata
from typing import Any

from respre_domain.core.options import Method, Options
from respre_domain.features.devices import is_float32_forced
from respre_domain.inference.chain_features import TemplateSearch
from respre_domain.inference.metadata import METADATA_FILE, REGRESSION_FIELDS
from respre_domain.inference.model_selection import (
    DIGEST_LENGTH,
    ModelSelection,
    compute_digest,
)
from respre_domain.inference.registry import InferencePlan
from respre_domain.inference.shipped_models import list_shipped_directories
from respre_domain.methods.consensus import SEQUENCE_CASE, STRUCTURE_CASES

#: Options that do not change the domains, or are recorded in another form: the server
#: without its password, and ESM-2 by its digest.
_UNRECORDED_OPTIONS = ("device", "esm_folder", "contacts", "msa_server")


def build_run_provenance(
    options: Options,
    models: ModelSelection,
    search: TemplateSearch | None,
    database: str | None,
    families: str | None,
) -> dict[str, Any]:
    """Collect the provenance that all targets of a run share. ESM-2 is not read.

    Parameters
    ----------
    options : Options
        The run's options.
    models : ModelSelection
        Its networks and calibration.
    search : TemplateSearch or None
        Its template library.
    database : str or None
        The identifier of its sequence database or MSA server.
    families : str or None
        The digest of its profile library.

    Returns
    -------
    dict
        JSON values. A stored result is resumed only if they are unchanged.
    """
    recorded = json.loads(json.dumps(asdict(options), default=str))
    for name in _UNRECORDED_OPTIONS:
        del recorded[name]
    if is_float32_forced():
        recorded["float32"] = True
    checkpoints = {
        role: file.sha256[:DIGEST_LENGTH] for role, file in models.user_networks.items()
    }
    if models.user_calibration:
        checkpoints["calibration"] = compute_digest(models.user_calibration)
    shipped_files = [path / METADATA_FILE for path in list_shipped_directories()]
    return recorded | {
        "esm": str(models.esm),
        "checkpoints": dict(sorted(checkpoints.items())),
        "library": search and search.digest[:DIGEST_LENGTH],
        "database": database,
        "families": families and families[:DIGEST_LENGTH],
        "version": metadata.version("respre-domain"),
        "shipped_weights": compute_digest([f.read_bytes() for f in shipped_files]),
    }


def compute_model_digest(
    plan: InferencePlan, models: ModelSelection, search: TemplateSearch | None
) -> str:
    """Compute `Prediction.model`, which identifies the weights and the calibration.

    Parameters
    ----------
    plan : InferencePlan
        The method and the roles of its networks.
    models : ModelSelection
        The run's networks and calibration.
    search : TemplateSearch or None
        The run's template library, whose ESM-2 weights count if `plan` searches it.

    Returns
    -------
    str
        A digest of those weights, and of the method's entry for every case.
    """
    weights = models.get_digests(plan.all_roles)
    if search and plan.searches_library:
        weights["library"] = models.get_language_model_digest(search.esm)
    cases = {entry.case for entry in models.calibration if entry.method is plan.method}
    if plan.method is Method.CONSENSUS:
        cases |= {SEQUENCE_CASE, *STRUCTURE_CASES}
    entries = [models.get_entry(plan.method, c, plan.roles) for c in sorted(cases)]
    fields = ("settings", *REGRESSION_FIELDS)
    fitted = [[getattr(entry, name) for name in fields] for entry in entries]
    return compute_digest([weights, fitted])
