"""The `predict` command from end to end, and its default methods."""

import hashlib
import os
import re
import subprocess
import sys

import pytest
from helpers import (
    TRAINING_EXAMPLES,
    load_example_proteins,
    make_command,
    make_contact_map,
    parse_tsv,
)

import respre_domain
from respre_domain import Domains, InputError
from respre_domain.core.bundled import CHECKPOINTS, EXAMPLES
from respre_domain.core.target import Target
from respre_domain.evaluation.metrics import compute_ndo

PROTEINS = load_example_proteins()
HEAVY_MODULES = {
    *("lightning", "hydra", "wandb", "transformers", "huggingface_hub", "matplotlib"),
    *("scipy.signal", "sklearn", "pyhmmer", "pycrfsuite"),
}


def trace_imports(*arguments):
    command = [sys.executable, "-X", "importtime", *make_command(*arguments)[1:]]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-2000:]
    return set(re.findall(r"\| +([\w.]+)$", run.stderr, re.MULTILINE)), run.stdout


def test_help_imports_no_torch():
    modules, text = trace_imports("predict", "--help")
    assert "typer" in modules
    assert not modules & {"torch", "numpy"}
    for part in ("Predict domains", "Homologues", "Examples:"):
        assert part in text


def test_the_readme_s_first_command_needs_no_download(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    save_options = "-o", tmp_path, "--save", "contacts"
    alignment = EXAMPLES / "arca.a3m"
    modules, table = trace_imports(
        "predict", alignment, "--method", "fupred", *save_options
    )
    assert not modules & HEAVY_MODULES
    chainsaw = "chain_id sequence_md5 nres ndom chopping confidence time_sec"
    assert table.startswith("\t".join([*chainsaw.split(), "method", "neff", ""]))
    (row,) = parse_tsv(table)
    cells = [row[name] for name in ("chain_id", "nres", "ndom", "method")]
    assert cells == ["arca", "238", "2", "fupred"]
    sequence = alignment.read_text().splitlines()[1]
    assert row["sequence_md5"] == hashlib.md5(sequence.encode()).hexdigest()
    # A receiver domain, then a DNA-binding one.
    truth = Domains.parse("1-123,124-238", 238)
    assert compute_ndo(truth, Domains.parse(row["chopping"], 238)) > 0.9
    contacts = (tmp_path / "arca.rr").read_text()
    assert contacts.startswith("PFRMAT RR\nTARGET arca\n")
    assert f"\nMODEL 1\n{sequence[:50]}\n" in contacts
    assert (tmp_path / "domains.tsv").read_text() == table


def test_standard_input():
    text = (TRAINING_EXAMPLES / "1yeb.pdb").read_text()
    command = make_command("predict", "-", "--method", "fupred")
    run = subprocess.run(command, input=text, capture_output=True, text=True)
    (row,) = parse_tsv(run.stdout)
    # The apostrophe keeps a spreadsheet from taking the chopping for a sum.
    assert (row["chain_id"], row["chopping"]) == ("stdin", "'-5-103")


def test_real_proteins_from_their_sequences():
    p53, src, _, thioredoxin = respre_domain.predict(
        EXAMPLES / "proteins.fasta", esm="8M"
    )
    assert (p53.method, p53.contacts) == ("esm", None)
    labels = p53.domains.labels()
    assert set(labels[30:85]) == {-1}
    assert set(labels[110:280]) == {0}
    sh3, kinase = src.domains.labels()[[110, 450]]
    assert 0 <= sh3 < kinase
    assert src.domains.labels()[40] == -1
    boundary = src.boundary_probability
    assert boundary[135:160].max() > 2 * boundary[190:210].max()
    assert len(thioredoxin.domains) == 1
    assert thioredoxin.confidence > 0.9


def test_tags_and_disorder_are_not_domains():
    sequences = {
        "tagged": "MGSSHHHHHHSSGLVPRGSH" + PROTEINS["THIO_ECOLI"],
        "disordered": PROTEINS["SRC_HUMAN"][:75],
    }
    tagged, disordered = respre_domain.predict(sequences, esm="8M")
    assert 12 <= tagged.domains.segments[0][0].start <= 26
    assert disordered.chopping == "NULL"


def test_a_result_does_not_depend_on_the_batch():
    sequences = {
        str(shift): PROTEINS["SRC_HUMAN"][80 + shift : 250 + shift]
        for shift in range(4)
    }
    for batched in respre_domain.predict(sequences, esm="8M"):
        (unbatched,) = respre_domain.predict(batched.target, esm="8M")
        assert unbatched.domains == batched.domains
        assert unbatched.confidence == pytest.approx(batched.confidence, abs=0.01)


def test_defaults_follow_the_input(cli):
    inputs = (
        TRAINING_EXAMPLES / "1emd.pdb",
        TRAINING_EXAMPLES / "1adz.a3m",
        EXAMPLES / "proteins.fasta",
    )
    status, table, _ = cli("predict", *inputs, "--esm", "8M")
    methods = [row["method"] for row in parse_tsv(table)]
    assert (status, methods) == (0, ["structure", "consensus"] + ["esm"] * 4)


@pytest.mark.parametrize(
    ("sequence", "preset", "method"),
    [
        (PROTEINS["THIO_ECOLI"], "calibrated", "structure"),
        (PROTEINS["THIO_ECOLI"], "paper", "fupred"),
        ("A" + "X" * 99, "calibrated", "structure"),
        ("A" * 20, "calibrated", "fupred"),
        ("A" * 1100, "calibrated", "structure"),
    ],
    ids=["plain", "paper", "unknown", "peptide", "long"],
)
def test_the_default_method_for_a_contact_map(sequence, preset, method):
    target = Target(
        "a", sequence, contacts=make_contact_map([0] * len(sequence)).numpy()
    )
    (result,) = respre_domain.predict(target, preset=preset, esm="8M")
    assert (result.method, result.chopping) == (method, f"1-{len(sequence)}")


def test_a_low_probability_map_is_not_taken_for_disorder():
    low_probabilities = 0.05 * make_contact_map([0] * 60 + [1] * 60).numpy()
    (result,) = respre_domain.predict(
        Target("a", "X" * 120, contacts=low_probabilities)
    )
    assert (result.method, result.chopping) == ("fupred", "1-60,61-120")


def test_a_given_domain_network_is_used_on_a_structure():
    checkpoint = CHECKPOINTS / "esm-8M" / "domain.safetensors"
    (result,) = respre_domain.predict(
        TRAINING_EXAMPLES / "1yeb.pdb", checkpoint=checkpoint
    )
    assert result.method == "consensus"


def test_a_bad_input_gets_one_line_and_the_rest_finish(cli, tmp_path):
    (tmp_path / "empty.a3m").touch()
    inputs = (
        tmp_path / "empty.a3m",
        TRAINING_EXAMPLES / "1yeb.pdb",
        tmp_path / "gone.pdb",
    )
    status, table, messages = cli("predict", *inputs, "--method", "fupred")
    assert (status, len(parse_tsv(table))) == (1, 1)
    assert messages.replace(f"{tmp_path}{os.sep}", "").splitlines() == [
        "error: empty.a3m: is empty",
        "error: gone.pdb: No such file or directory",
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--method", "fupred"], "is a bare sequence"),
        (["--method", "threadom"], "needs --library"),
        (["--device", "cuda:99"], "no device 'cuda:99'"),
        (["--save", "movie"], "'movie' is not one of contacts"),
        (["--checkpoint", "gone"], "no such checkpoint"),
        (
            ["--checkpoint", CHECKPOINTS / "respre"],
            "makes no use of the given --checkpoint",
        ),
        (["--msa-server", "nowhere"], "takes a URL"),
    ],
)
def test_bad_options_name_the_cause(cli, options, cause):
    status, table, messages = cli("predict", EXAMPLES / "proteins.fasta", *options)
    assert (status, table) == (1, "")
    assert cause in messages


def test_the_api_raises_on_bad_input():
    with pytest.raises(InputError, match="gene: is DNA"):
        respre_domain.predict({"gene": "ACGT" * 10})


def test_evaluate_prints_a_table(cli, tmp_path):
    save_options = "--save", "contacts", "-o", tmp_path
    cli("predict", TRAINING_EXAMPLES / "1emd.pdb", "--method", "fupred", *save_options)
    arguments = ("evaluate", tmp_path, TRAINING_EXAMPLES / "train.tsv")
    # One of the manifest's three chains is predicted.
    for options, expected in (((), "0.3333"), (("--skip-unanswered",), "1.0000")):
        status, table, _ = cli(*arguments, *options)
        values = {row["metric"]: row["value"] for row in parse_tsv(table)}
        assert (status, values["contact_long_top_L"]) == (0, expected)


def test_the_table_is_utf_8_under_any_code_page(tmp_path):
    path = tmp_path / "α-cyt.pdb"
    path.write_bytes((TRAINING_EXAMPLES / "1yeb.pdb").read_bytes())
    command = make_command(
        "predict", path, "--method", "fupred", "-o", tmp_path / "out"
    )
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    run = subprocess.run(command, env=environment, capture_output=True, check=True)
    assert parse_tsv(run.stdout.decode("utf-8"))[0]["chain_id"] == "α-cyt"
    assert (tmp_path / "out" / "domains.tsv").read_bytes() == run.stdout
