"""Model directories: which networks and entries a run uses, and their digests."""

import json
import math
import shutil
from pathlib import Path

import pytest
from helpers import (
    ESM_DIRECTORY,
    TRAINING_EXAMPLES,
    load_example_proteins,
    make_contact_map,
    parse_tsv,
)
from safetensors.torch import load_file, save_file

from respre_domain import InputError, ModelError, predict
from respre_domain.core.bundled import CHECKPOINTS
from respre_domain.core.options import EsmSize, Method, Options
from respre_domain.core.target import Target
from respre_domain.features.language_model import LANGUAGE_MODELS
from respre_domain.features.weights import find_weights
from respre_domain.inference import TargetPredictor
from respre_domain.inference.metadata import write_model_metadata
from respre_domain.inference.model_directory import open_model
from respre_domain.inference.roles import NetworkFile
from respre_domain.inference.shipped_models import (
    find_shipped_network,
    get_shipped_file,
)
from respre_domain.methods import fupred
from respre_domain.networks.checkpoint import load_checkpoint, save_checkpoint
from respre_domain.networks.domain import DomainNetwork

SMALL_MODEL = CHECKPOINTS / "esm-8M"
CHAIN = Target("thioredoxin", load_example_proteins()["THIO_ECOLI"])
ALIGNMENT = TRAINING_EXAMPLES / "1adz.a3m"
#: Entries that release 0.3.0 wrote for `esm-8M` and `structure`.
VERSION_1 = Path(__file__).with_name("model-version-1.json")


@pytest.fixture(scope="module")
def shipped_prediction():
    return predict(CHAIN, esm="8M")[0]


@pytest.fixture
def tuned_checkpoint(tmp_path):
    """The 8M domain network, with the same weights and another digest."""
    network = load_checkpoint(find_shipped_network("domain-8M"))
    save_checkpoint(network, tmp_path / "model.safetensors", {"tuned": True})
    return tmp_path / "model.safetensors"


@pytest.fixture
def model_copy(tmp_path):
    return shutil.copytree(SMALL_MODEL, tmp_path / "model")


@pytest.fixture
def version_1_model(tmp_path):
    """A directory with `VERSION_1`, its digests updated to today's shipped networks."""
    (directory := tmp_path / "old").mkdir()
    text = VERSION_1.read_text()
    for role, stored in json.loads(text)["networks"].items():
        path = shutil.copy(get_shipped_file(role, "8M"), directory / stored["file"])
        digest = NetworkFile.from_path(path).sha256
        text = text.replace(stored["sha256"], digest)
        text = text.replace(stored["sha256"][:16], digest[:16])
    (directory / "model.json").write_text(text)
    return directory


def edit_metadata(directory, edit):
    contents = json.loads((directory / "model.json").read_text())
    edit(contents)
    (directory / "model.json").write_text(json.dumps(contents))


def test_copy_of_a_shipped_network_has_its_calibration(model_copy, shipped_prediction):
    network = model_copy / "domain.safetensors"
    bare = shutil.copy(network, model_copy.parent / "bare.safetensors")
    for path in (model_copy, network, bare):
        (result,) = predict(CHAIN, checkpoint=path)
        assert result.confidence == shipped_prediction.confidence
        assert result.model == shipped_prediction.model


def test_unknown_network_predicts_without_a_confidence(
    cli, tmp_path, tuned_checkpoint, shipped_prediction
):
    fasta, out = tmp_path / "two.fasta", tmp_path / "out"
    fasta.write_text(f">a\n{CHAIN.sequence}\n>b\n{CHAIN.sequence}\n")
    arguments = "--checkpoint", tuned_checkpoint, "-o", out, "--save", "json,gff3"
    status, table, messages = cli("predict", fasta, *arguments)
    cells = [(r["chopping"], r["confidence"], r["flags"]) for r in parse_tsv(table)]
    assert status == 0
    assert cells == [(shipped_prediction.chopping, "", "uncalibrated")] * 2
    assert messages.count(f"respre-domain calibrate {tuned_checkpoint}") == 1
    record = json.loads((out / "a.json").read_text())
    assert record["confidence"] is None
    assert record["provenance"]["model"] not in ("", shipped_prediction.model)
    assert "nan" not in (out / "a.gff3").read_text()


def test_metadata_applies_only_to_the_listed_digest(model_copy, tuned_checkpoint):
    def set_full_confidence(contents):
        for entry in contents["calibration"]:
            if entry["confidence"]:
                entry["confidence"]["intercept"] = 100

    edit_metadata(model_copy, set_full_confidence)
    network = model_copy / "domain.safetensors"
    assert predict(CHAIN, checkpoint=network)[0].confidence == 1
    shutil.copy(tuned_checkpoint, network)
    for path in (model_copy, network):
        assert math.isnan(predict(CHAIN, checkpoint=path)[0].confidence)


def test_confidence_requires_every_voting_network_to_match():
    contact_model = CHECKPOINTS / "respre"
    assert predict(ALIGNMENT, method="fupred", checkpoint=contact_model)[0].calibrated
    (mixed,) = predict(ALIGNMENT, esm="8M", checkpoint=contact_model)
    assert (mixed.method, mixed.calibrated) == ("consensus", False)


def test_consensus_with_zero_weights_equals_esm_and_skips_the_votes(
    model_copy, monkeypatch
):
    def zero_contact_weights(contents):
        for entry in contents["calibration"]:
            if entry["method"] == "consensus":
                weights = entry["settings"]["contacts"]
                weights.update(dict.fromkeys(weights, 0))

    edit_metadata(model_copy, zero_contact_weights)
    (expected,) = predict(ALIGNMENT, method="esm", checkpoint=model_copy)
    forward, passes = DomainNetwork.forward, []
    monkeypatch.setattr(
        DomainNetwork, "forward", lambda *args: passes.append(1) or forward(*args)
    )
    monkeypatch.setattr(fupred.FUscore, "__init__", lambda *_: pytest.fail("FUscore"))
    (actual,) = predict(ALIGNMENT, checkpoint=model_copy)
    assert (actual.method, len(passes)) == ("consensus", 1)
    assert actual.contacts is not None
    for field in ("domains", "confidence", "domain_confidences", "boundary_intervals"):
        assert getattr(actual, field) == getattr(expected, field)


def test_each_scheme_and_preset_has_an_entry(cli, shipped_prediction):
    (cath,) = predict(CHAIN, esm="8M", scheme="CATH")
    assert (shipped_prediction.scheme, cath.scheme) == ("scop", "cath")
    assert cath.model != shipped_prediction.model
    assert (cath.boundary_probability != shipped_prediction.boundary_probability).any()

    structure = TRAINING_EXAMPLES / "1yeb.pdb"
    _, table, _ = cli("predict", structure, "--method", "fupred", "--scheme", "cath")
    assert parse_tsv(table)[0]["scheme"] == "cath"
    (paper,) = predict(structure, method="fupred", preset="paper")
    assert paper.fuscore_settings["continuous_cutoff"] == 0.85
    assert paper.model != predict(structure, method="fupred")[0].model


def test_result_of_other_esm_weights_is_uncalibrated_and_not_resumed(
    cli, tmp_path, shipped_prediction
):
    published = find_weights(LANGUAGE_MODELS["8M"], ESM_DIRECTORY)
    (directory := tmp_path / "esm").mkdir()
    weights = load_file(published)
    weights["esm.embeddings.word_embeddings.weight"] *= 1.01
    (fasta := tmp_path / "a.fasta").write_text(f">a\n{CHAIN.sequence}\n")

    def predict_row():
        arguments = "--esm", "8M", "--esm-folder", directory, "-o", tmp_path / "out"
        return parse_tsv(cli("predict", fasta, *arguments)[1])[0]

    # The path, the options and the result directory stay the same throughout.
    for _ in range(2):
        shutil.copy(published, directory / "model.safetensors")
        assert predict_row()["confidence"] == f"{shipped_prediction.confidence:.3f}"
        (directory / "model.safetensors").unlink()
        save_file(weights, directory / "model.safetensors")
        assert predict_row()["flags"] == "uncalibrated"
        (directory / "model.safetensors").unlink()


def test_method_without_esm_does_not_look_for_its_weights(tmp_path):
    target = Target("map", "A" * 60, contacts=make_contact_map([0] * 60).numpy())
    missing, out = tmp_path / "missing", tmp_path / "out"
    (result,) = predict(target, method="fupred", esm_folder=missing, out=out)
    assert result.calibrated
    with pytest.raises(ModelError, match="missing"):
        predict(CHAIN, esm_folder=missing)


def test_model_digest_is_known_before_predicting(shipped_prediction):
    def get_digest(**options):
        return TargetPredictor(Options(**options)).get_model_digest(CHAIN)

    assert get_digest(esm=EsmSize.SMALL) == shipped_prediction.model
    assert get_digest() != shipped_prediction.model
    assert get_digest(method=Method.FUPRED) == ""


def test_two_checkpoints_with_one_role_are_refused(tuned_checkpoint):
    with pytest.raises(InputError, match="both have the role domain"):
        predict(CHAIN, checkpoint=[SMALL_MODEL, tuned_checkpoint])


def test_version_1_directory_keeps_every_entry(version_1_model):
    stored = (version_1_model / "model.json").read_text()
    old_entries = json.loads(stored)["calibration"]
    metadata = open_model(version_1_model).metadata
    assert (version_1_model / "model.json").read_text() == stored

    retired = metadata.recipe["retired_calibration"]
    assert {e["case"] for e in retired} == {
        *("sequence", "sequence+templates", "measured+templates")
    }
    kept = [entry for entry in old_entries if entry not in retired]
    for old, new in zip(kept, metadata.model_dump()["calibration"], strict=True):
        old_settings, new_settings = old.pop("settings"), new.pop("settings")
        assert new == old
        for name in old_settings.keys() - {"templates", "template_shares"}:
            if isinstance(old_settings[name], dict):
                assert old_settings[name].items() <= new_settings[name].items()
            else:
                assert old_settings[name] == new_settings[name]

    write_model_metadata(metadata, version_1_model)
    assert open_model(version_1_model).metadata == metadata
    for source in (CHAIN, ALIGNMENT, TRAINING_EXAMPLES / "1yeb.pdb"):
        assert predict(source, checkpoint=version_1_model)[0].domain_confidences


def test_version_1_sequence_entry_replaces_a_missing_esm_entry(version_1_model):
    def keep_sequence_entry(contents):
        (entry,) = [e for e in contents["calibration"] if e["case"] == "sequence"]
        entry["confidence"] = {"intercept": 0, "coefficients": {}}
        contents["calibration"] = [entry]

    edit_metadata(version_1_model, keep_sequence_entry)
    (result,) = predict(CHAIN, method="consensus", checkpoint=version_1_model)
    assert result.confidence == 0.5


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda m: m.update(format_version=3), "needs a newer respre-domain"),
        (lambda m: m.pop("format_version"), "not the JSON of"),
        (lambda m: m.update(format_version=1, calibration=[{}]), "not the JSON of"),
        (lambda m: m["calibration"][0]["settings"].update(typo=1), "typo"),
        (lambda m: m["calibration"][0].update(method="x"), "calibration.0.method"),
        (lambda m: m["networks"]["domain"].update(file="../x"), "domain.file"),
        (lambda m: m["networks"]["domain"].update(file="x"), "no such checkp"),
    ],
)
def test_invalid_metadata_names_the_cause(model_copy, edit, expected):
    edit_metadata(model_copy, edit)
    with pytest.raises(ModelError, match=expected):
        open_model(model_copy)


def test_directory_without_metadata_is_refused(tuned_checkpoint):
    with pytest.raises(ModelError, match=r"has no model\.json"):
        open_model(tuned_checkpoint.parent)
