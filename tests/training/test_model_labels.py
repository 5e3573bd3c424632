"""Contact labels from a teacher, from predicted structures, and from related MSAs."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import build_alignments
import gemmi
import numpy as np
import pytest
import torch
from helpers import TRAINING_EXAMPLES
from training_helpers import NO_PLOT, train_tiny_network, write_two_chain_dataset

from respre_domain.core.options import Options
from respre_domain.features.geometry import compute_distances
from respre_domain.formats.manifest import read_manifest
from respre_domain.networks.contact import ContactSettings
from respre_domain.networks.contact_model import ContactModel
from respre_domain.training.config import load_config
from respre_domain.training.datamodules.contact import ContactDataModule
from respre_domain.training.model_labels import add_structure_choppings
from respre_domain.training.modules.contact import ContactModule
from respre_domain.training.run import train


@pytest.fixture
def row():
    write_two_chain_dataset()
    return read_manifest(Path("valid.tsv"))[0]


def make_datamodule(**arguments):
    sizes = {"crop": 32, "batch_pairs": 1024, "depths": [16]}
    return ContactDataModule(
        network_settings=ContactSettings(), train="train.tsv", **sizes, **arguments
    )


def test_teacher_labels_alignment_once_and_crops_match(row, monkeypatch):
    datamodule = make_datamodule(teacher="respre", label_alignments=True)
    (measured,) = datamodule.load_chains([row])
    assert measured.teacher_contacts is None
    (chain,) = datamodule.load_chains([replace(row, structure=None)])
    distance = compute_distances(torch.from_numpy(measured.residues["point"].copy()))
    is_confident = np.triu(chain.teacher_contacts > 0.7, 6)
    assert is_confident.sum() > 10
    assert (distance.numpy()[is_confident] < 8).mean() > 0.7

    batch = next(iter(datamodule.create_stream([chain])))
    square = np.ix_(batch["rows"][0], batch["columns"][0])
    np.testing.assert_array_equal(batch["teacher"][0], chain.teacher_contacts[square])
    assert batch["teacher_fraction"].tolist() == [1]
    monkeypatch.setattr(ContactModel, "predict_many", None)
    assert datamodule.load_chains([replace(row, structure=None)])


def test_distillation_mixes_losses_in_training_only(row):
    datamodule = make_datamodule(teacher="respre", distil=3)
    stream = datamodule.create_stream(datamodule.load_chains([row]))
    batch = next(iter(stream))
    assert batch["teacher_fraction"].tolist() == [0.75]
    assert stream.create_validation_batches()[0]["teacher_fraction"].tolist() == [0]

    module = ContactModule("contact", channels=32, blocks=1).eval()

    def compute_loss(fraction):
        changed = batch | {"teacher_fraction": torch.tensor([fraction])}
        return module.compute_metrics(changed)["loss"].item()

    unlabelled = {key: value for key, value in batch.items() if "teacher" not in key}
    assert compute_loss(0.0) == pytest.approx(
        module.compute_metrics(unlabelled)["loss"].item()
    )
    assert compute_loss(0.8) != compute_loss(0.0)
    assert compute_loss(0.4) == pytest.approx(
        (compute_loss(0.0) + compute_loss(0.8)) / 2
    )


def test_low_plddt_residues_have_no_labels(row):
    structure = gemmi.read_structure(str(row.structure))
    for index, residue in enumerate(structure[0][0]):
        for atom in residue:
            atom.b_iso = 45 + index % 5 if index < 20 else 90 + index % 5
    title = "TITLE     ALPHAFOLD MONOMER V2.0 PREDICTION\n"
    Path("model.pdb").write_text(title + structure.make_pdb_string())
    (chain,) = make_datamodule().load_chains(
        [replace(row, structure=Path("model.pdb"))]
    )
    is_masked = np.isnan(chain.residues["point"]).any(1)
    assert is_masked.tolist() == [index < 20 for index in range(len(row.sequence))]


def test_directory_of_alignments_gives_model_labelled_model(cli):
    initial = train_tiny_network(*write_two_chain_dataset(), "out=initial").parent
    Path("msa").mkdir()
    for name in ("1yeb", "1adz"):
        shutil.copy(f"{name}.a3m", "msa")
    overrides = ["experiment=finetune", "data.train=msa", NO_PLOT, "out=run"]
    assert load_config(overrides).model.kind == "contact"
    overrides += [f"init={initial}", "teacher=respre", "optimizer.lr=3e-3"]
    overrides += ["data.crop=24", "data.batch_pairs=600", "validate_first=false"]
    train(load_config([*overrides, "trainer.max_steps=2"]))
    recipe = json.loads(Path("run/model.json").read_text())["recipe"]["training"]
    assert recipe["contact"]["model_labelled"]["contacts"] == {
        "teacher": "respre",
        "train_rows_without_structure": 1,
        "valid_rows_without_structure": 1,
    }
    options = ["--method", "fupred", "--checkpoint", "run"]
    assert cli("predict", "1adz.a3m", *options)[0] == 0


def test_directory_with_structures_is_calibrated_on_their_domains(monkeypatch):
    write_two_chain_dataset()
    for directory, extension in (("msa", "a3m"), ("pdb", "pdb")):
        Path(directory).mkdir()
        for name in ("1yeb", "1adz"):
            shutil.copy(f"{name}.{extension}", directory)
    monkeypatch.setattr("respre_domain.training.export.MIN_CHAINS", 1)
    overrides = ["data.train=msa", "data.structures=pdb", "calibration_limit=9"]
    train_tiny_network(*overrides, "data.crop=24", "data.batch_pairs=600", "out=run")
    (calibration_row,) = read_manifest(Path("run/calibration-rows.tsv"))
    assert len(calibration_row.domains) == 1
    recipe = json.loads(Path("run/model.json").read_text())["recipe"]["training"]
    assert recipe["contact"]["model_labelled"] == {
        "choppings": {"teacher": "structure", "calibration_rows": 1}
    }


def test_structure_chopping_is_mapped_to_the_row_sequence(row):
    extended = replace(row, sequence="GSHMGSHM" + row.sequence)
    labelled, shifted = add_structure_choppings([row, extended], Options(device="cpu"))
    assert len(labelled.domains) == 1
    assert (
        shifted.domains.labels().tolist()
        == [-1] * 8 + labelled.domains.labels().tolist()
    )


def test_built_alignment_keeps_columns_in_register(tmp_path):
    (donor,) = [
        r for r in read_manifest(TRAINING_EXAMPLES / "train.tsv") if r.id == "1yeb"
    ]
    recipient = replace(donor, id="short", sequence=donor.sequence[10:], msa=None)
    paths = build_alignments.align_family([donor, recipient], tmp_path)
    built = replace(recipient, msa=paths["short"]).read_alignment().tokens
    original = {tokens[20:90].tobytes() for tokens in donor.read_alignment().tokens}
    assert len(built) >= build_alignments.MIN_DEPTH
    assert {tokens[10:80].tobytes() for tokens in built} <= original
