"""The shipped `model.json` files: digests and validation scores. No network is run."""

import hashlib

import pytest

from respre_domain.calibration.regressions import COVERAGE
from respre_domain.calibration.steps import CALIBRATION_STEPS
from respre_domain.core.bundled import CHECKPOINTS
from respre_domain.core.options import EsmSize, Method, Options, Scheme
from respre_domain.features.language_model import LANGUAGE_MODELS
from respre_domain.inference import TargetPredictor
from respre_domain.inference.metadata import (
    METADATA_FILE,
    read_model_metadata,
    write_model_metadata,
)
from respre_domain.inference.model_directory import open_model
from respre_domain.inference.model_selection import DIGEST_LENGTH
from respre_domain.inference.registry import get_requirements
from respre_domain.inference.roles import CONTACT_ESM, DOMAIN, ROLES, NetworkFile
from respre_domain.inference.shipped_models import (
    find_shipped_network,
    get_shipped_file,
    read_shipped_calibration,
)
from respre_domain.methods.consensus import STRUCTURE_CASES

DIRECTORIES = sorted(path for path in CHECKPOINTS.iterdir() if path.is_dir())
#: About one and a half standard errors on the 100 boundaries of a small validation set.
COVERAGE_TOLERANCE = 0.06
each_directory = pytest.mark.parametrize("directory", DIRECTORIES, ids=lambda p: p.name)


def compute_sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def compute_shipped_digests(roles, size):
    """Return the digests of the roles' networks and of their language models."""
    digests = {}
    for role in roles:
        path = get_shipped_file(role, size)
        digests[role] = compute_sha256(path)
        if esm := NetworkFile.from_path(path).esm:
            digests[f"esm2-{esm}"] = LANGUAGE_MODELS[esm].sha256
    return {name: digest[:DIGEST_LENGTH] for name, digest in digests.items()}


@each_directory
def test_metadata_lists_every_file_with_its_digest(directory, tmp_path):
    model = open_model(directory)
    listed = {stored.file: stored.sha256 for stored in model.metadata.networks.values()}
    files = (path for path in directory.glob("[!.]*") if path.name != METADATA_FILE)
    assert listed == {path.name: compute_sha256(path) for path in files}
    assert {
        network.role for network in model.networks
    } == model.metadata.networks.keys()
    for size in {network.esm for network in model.networks} - {None}:
        spec, pinned = LANGUAGE_MODELS[size], model.metadata.language_model
        assert (pinned.name, pinned.revision) == (spec.repository, spec.revision)
    write_model_metadata(model.metadata, tmp_path)
    assert read_model_metadata(tmp_path) == model.metadata


@each_directory
def test_every_entry_was_fitted_with_the_shipped_networks(directory):
    size = directory.name.removeprefix("esm-")
    entries = [e for e in read_model_metadata(directory).calibration if e.confidence]
    assert entries
    for entry in entries:
        roles = {*get_requirements(entry.method).roles, *entry.networks.keys() & ROLES}
        assert entry.networks == compute_shipped_digests(roles, size), str(entry.key)


@each_directory
def test_every_confidence_has_a_lower_brier_score_than_a_constant(directory):
    for entry in read_model_metadata(directory).calibration:
        if entry.confidence and entry.confidence.coefficients:
            scores = entry.validation
            assert "brier" in scores, str(entry.key)
            assert scores["brier"] < scores["brier_of_a_constant"], str(entry.key)


@each_directory
def test_every_interval_model_has_its_stated_coverage(directory):
    expected = pytest.approx(COVERAGE, abs=COVERAGE_TOLERANCE)
    for entry in read_model_metadata(directory).calibration:
        if entry.intervals:
            assert entry.validation["interval_coverage"] == expected, str(entry.key)


@pytest.mark.parametrize("scheme", Scheme)
@pytest.mark.parametrize("size", EsmSize)
def test_every_size_has_all_regressions_for_every_input(size, scheme):
    models = TargetPredictor(Options(esm=size, scheme=scheme, device="cpu")).models
    for method, case, roles in (
        (Method.ESM, "any", (DOMAIN,)),
        (Method.CONSENSUS, "sequence", (DOMAIN,)),
        (Method.CONSENSUS, "measured", (DOMAIN,)),
        (Method.CONSENSUS, "predicted", (DOMAIN, CONTACT_ESM)),
    ):
        entry = models.get_entry(method, case, roles)
        assert entry.confidence and entry.domain_confidence and entry.intervals, case


def test_every_step_has_shipped_settings_for_both_schemes():
    keys = {(e.method, e.case, e.scheme) for e in read_shipped_calibration()}
    expected = {(s.method, s.case, x) for s in CALIBRATION_STEPS for x in Scheme}
    # These default to the settings of `structure`.
    optional = {(Method.CONSENSUS, case, x) for case in STRUCTURE_CASES for x in Scheme}
    assert keys | optional == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("respre", CHECKPOINTS / "respre/contact.safetensors"),
        ("respre-35M", CHECKPOINTS / "esm-35M/contact.safetensors"),
        ("domain-150M", CHECKPOINTS / "esm-150M/domain.safetensors"),
        ("runs/mine", None),
    ],
)
def test_documented_network_names_resolve(name, expected):
    assert find_shipped_network(name) == expected
