"""Labels stay aligned with their residues in crops and augmented chains."""

from itertools import islice

import numpy as np
import torch
from helpers import TRAINING_EXAMPLES, make_random_sequence
from numpy.testing import assert_array_equal

from respre_domain.core.domains import UNASSIGNED
from respre_domain.features.adapter import get_residue_mask
from respre_domain.features.geometry import UNKNOWN
from respre_domain.formats.manifest import read_manifest
from respre_domain.networks.domain import DomainSettings
from respre_domain.networks.losses import NO_LABEL, SOME_DOMAIN
from respre_domain.training.datamodules.augmentation import NaturalProteins
from respre_domain.training.datamodules.chains import CATH, SCOP, load_chains
from respre_domain.training.datamodules.contact import ContactStream
from respre_domain.training.datamodules.domain import DomainDataModule, DomainStream


def test_crop_labels_match_its_residues(tmp_path):
    rows = read_manifest(TRAINING_EXAMPLES / "train.tsv")
    (chain,) = load_chains([row for row in rows if row.id == "1emd"], tmp_path, 0)
    points, secondary = chain.residues["point"], chain.residues["secondary"]
    offsets = []
    for batch in islice(ContactStream([chain], False, 48, 48**2, [8]), 40):
        rows, columns = batch["rows"][0].numpy(), batch["columns"][0].numpy()
        assert_array_equal(batch["row_point"][0], points[rows])
        assert_array_equal(batch["column_point"][0], points[columns])
        expected = np.where(np.isin(rows, columns), secondary[rows], UNKNOWN)
        assert_array_equal(batch["secondary"][0], expected)
        offsets.append(abs(rows[0] - columns[0]))
    assert min(offsets) < 48 < 150 < max(offsets)


def test_augmentation_keeps_labels_aligned(tmp_path):
    (tmp_path / "context.fasta").write_text(">a\n" + "ps" * 30 + "W" * 80 + "gs" * 30)
    chains = load_chains(read_manifest(TRAINING_EXAMPLES / "train.tsv"), tmp_path, 0)
    stream = DomainStream(chains, NaturalProteins(tmp_path / "context.fasta"), 600)
    labels = set()
    for batch in islice(stream, 200):
        assert torch.equal(batch["domain"] >= 0, batch["point"][..., 0].isfinite())
        assert (batch["domain"][~get_residue_mask(batch["tokens"])] == NO_LABEL).all()
        labels |= set(batch["domain"].unique().tolist())
    assert {SOME_DOMAIN, UNASSIGNED, 0, 1, 2} <= labels


def test_ecod_counts_as_scop_and_null_is_a_chopping(tmp_path):
    cells = [("1-40,41-90", "ecod"), ("NULL", "ecod"), ("1-90", "cath"), ("", "scop")]
    lines = [
        f"p{index}\t{make_random_sequence(90, index)}\t{chopping}\t{scheme}\n"
        for index, (chopping, scheme) in enumerate(cells)
    ]
    manifest = tmp_path / "train.tsv"
    manifest.write_text("id\tsequence\tchopping\tscheme\n" + "".join(lines))
    datamodule = DomainDataModule(
        batch_residues=400,
        network_settings=DomainSettings(),
        train=manifest,
        valid=TRAINING_EXAMPLES / "valid.tsv",
    )
    chains = datamodule.load_chains(datamodule.splits.train)
    assert [chain.scheme for chain in chains] == [SCOP, SCOP, CATH]

    batches = islice(datamodule.create_stream(chains), 150)
    highest_labels = torch.cat([batch["domain"].amax(1) for batch in batches])
    assert {-1, 0, 1} <= set(highest_labels.tolist())
