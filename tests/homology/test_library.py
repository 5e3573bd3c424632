"""Template search in a library, its sources, and the local aligner."""

import numpy as np
import pytest
from helpers import (
    TRAINING_EXAMPLES,
    load_example_proteins,
    make_random_sequence,
    mutate_sequence,
)
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import respre_domain
from respre_domain import Domains, InputError
from respre_domain.evaluation.metrics import compute_ndo
from respre_domain.formats.manifest import ManifestRow, format_manifest
from respre_domain.homology.build import read_sources, select_nonredundant_templates
from respre_domain.homology.library import FILE_NAME, load_library
from respre_domain.homology.local_alignment import align_templates

TRXB = load_example_proteins()["TRXB_ECOLI"]
CHOPPING = "1-118_246-321,119-245"


def make_row(name, sequence, chopping=None):
    return ManifestRow(
        name,
        sequence,
        domains=Domains.parse(chopping or f"1-{len(sequence)}", len(sequence)),
        scheme="cath",
    )


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    directory = tmp_path_factory.mktemp("library")
    others = [
        make_row(name, load_example_proteins()[name])
        for name in ("THIO_ECOLI", "P53_HUMAN")
    ]
    (directory / "m.tsv").write_text(
        format_manifest([make_row("trxb", TRXB, CHOPPING), *others])
    )
    assert respre_domain.build_library([directory / "m.tsv"], directory, esm="8M") == 3
    return directory


def get_flags(prediction):
    """Not every method's confidence is calibrated for ESM-2 8M with a library."""
    return tuple(flag for flag in prediction.flags if flag != "uncalibrated")


def predict_with_library(sequence, library, **options):
    return respre_domain.predict(sequence, library=library, esm="8M", **options)[0]


@pytest.mark.parametrize(
    ("method", "min_ndo"), [("threadom", 0.95), ("domhr", 0.7), (None, 0.97)]
)
def test_close_template_determines_domains_and_is_reported(library, method, min_ndo):
    prediction = predict_with_library(
        mutate_sequence(TRXB, 0.15), library, method=method
    )
    assert prediction.method == (method or "consensus")
    assert compute_ndo(Domains.parse(CHOPPING, 321), prediction.domains) > min_ndo
    assert (prediction.templates[0].id, get_flags(prediction)) == ("trxb", ())


def test_unrelated_library_does_not_change_structure_prediction(library):
    (without_library,) = respre_domain.predict(TRAINING_EXAMPLES / "1emd.pdb")
    with_library = predict_with_library(TRAINING_EXAMPLES / "1emd.pdb", library)
    assert (with_library.method, with_library.domains) == (
        "structure",
        without_library.domains,
    )
    assert with_library.confidence == without_library.confidence


def test_structure_prediction_follows_close_template(tmp_path):
    (without_library,) = respre_domain.predict(
        TRAINING_EXAMPLES / "1emd.pdb", scheme="cath"
    )
    sequence = without_library.target.sequence
    template = make_row(
        "relative", mutate_sequence(sequence, 0.05), f"1-145,146-{len(sequence)}"
    )
    (tmp_path / "m.tsv").write_text(format_manifest([template]))
    respre_domain.build_library([tmp_path / "m.tsv"], tmp_path)
    with_library = predict_with_library(
        TRAINING_EXAMPLES / "1emd.pdb", tmp_path, scheme="cath"
    )
    assert (with_library.method, with_library.templates[0].id) == (
        "structure",
        "relative",
    )
    assert (
        with_library.boundary_probability[145]
        > without_library.boundary_probability[145]
    )
    assert compute_ndo(template.domains, with_library.domains) > 0.95


@pytest.mark.parametrize("limit", [0.3, 30])
def test_max_template_identity_excludes_close_homologues(library, limit):
    prediction = predict_with_library(
        mutate_sequence(TRXB, 0.4),
        library,
        method="threadom",
        max_template_identity=limit,
    )
    assert (prediction.templates, get_flags(prediction)) == (
        (),
        ("no_template_support",),
    )


@pytest.mark.parametrize("sequence", [make_random_sequence(150), "MK"])
def test_query_without_hits_is_flagged(library, sequence):
    assert get_flags(predict_with_library({"a": sequence}, library)) == (
        "no_template_support",
    )


def test_cath_boundaries_are_joined_to_seqres(tmp_path):
    (tmp_path / "cath.txt").write_text(
        "# a comment\n1trbA01\t1-118,246-321\n1trbA02\t119-245\n"
        "9zzzA00\t1-50\n1badA00\t1-999\n"
    )
    (tmp_path / "seqres.txt").write_text(
        f">1trb_A mol:protein length:321  REDUCTASE\n{TRXB}\n"
        ">1trb_a mol:na length:4\nACGT\n>1bad_A mol:protein\nMKV\n"
    )
    (row,) = read_sources([tmp_path / "seqres.txt", tmp_path / "cath.txt"])
    assert (row.id, row.sequence, str(row.domains)) == ("1trbA", TRXB, CHOPPING)
    with pytest.raises(InputError, match="passed together"):
        list(read_sources([tmp_path / "cath.txt"]))


def test_redundancy_filter_drops_only_near_duplicates_with_same_layout():
    rows = [
        make_row("a", TRXB),
        make_row("b", mutate_sequence(TRXB, 0.05)),
        make_row("c", TRXB, CHOPPING),
        make_row("d", mutate_sequence(TRXB, 0.5)),
    ]
    assert [template.id for template in select_nonredundant_templates(rows)] == [
        "a",
        "c",
        "d",
    ]


def test_missing_or_newer_library_is_rejected(library, tmp_path):
    with pytest.raises(InputError, match="not a template library"):
        load_library(tmp_path)
    save_file(
        load_file(library / FILE_NAME), tmp_path / FILE_NAME, {"format_version": "99"}
    )
    with pytest.raises(InputError, match="needs a newer"):
        load_library(tmp_path)


def compute_best_local_score(scores, gap_open, gap_extend):
    best = np.zeros(np.add(scores.shape, 1), dtype=int)
    for i, j in np.ndindex(scores.shape):
        gaps = [best[i + 1 - k, j + 1] - gap_extend * k for k in range(1, i + 2)]
        gaps += [best[i + 1, j + 1 - k] - gap_extend * k for k in range(1, j + 2)]
        best[i + 1, j + 1] = max(0, best[i, j] + scores[i, j], max(gaps) - gap_open)
    return best.max()


@given(
    st.integers(1, 12),
    st.lists(st.integers(1, 12), min_size=1, max_size=4),
    st.integers(0, 999),
)
def test_alignment_scores_are_optimal_and_match_their_pairs(
    query_length, lengths, seed
):
    scores = np.random.default_rng(seed).integers(-20, 15, (query_length, sum(lengths)))
    blocks = np.split(scores, np.cumsum(lengths)[:-1], axis=1)
    for block, (score, pairs) in zip(
        blocks, align_templates(scores, lengths, 4, 1), strict=True
    ):
        gaps = np.diff(pairs, axis=0) - 1
        assert (
            score
            == compute_best_local_score(block, 4, 1)
            == block[*pairs.T].sum() - 4 * (gaps > 0).sum() - gaps.sum()
        )
