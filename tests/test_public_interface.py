"""The names that the user docs of release 0.3.0 show still exist.

Add to these lists when a release documents a new name. Removing one breaks users'
programs, and needs an upgrade step in the changelog.
"""

import inspect
import json
from operator import attrgetter
from pkgutil import resolve_name

import pytest
import typer
from helpers import TRAINING_EXAMPLES, parse_tsv

import respre_domain
from respre_domain.batch.outputs import OUTPUT_TYPES
from respre_domain.cli import app

PREDICTOR_KEYWORDS = (
    "method scheme preset min_plddt checkpoint device contacts esm esm_folder library "
    "max_template_identity database msa_server families fasta_as query chains plddt "
    "column"
)
PARAMETERS = {
    "predict": f"inputs out save {PREDICTOR_KEYWORDS}",
    "Predictor": PREDICTOR_KEYWORDS,
    "Predictor.predict": "inputs on_error",
    "Predictor.predict_one": "chain",
    "Domains.parse": "length",
    "evaluate": "predictions manifest saved subsets per_chain against",
    "build_library": "sources out replace esm esm_folder device progress",
    "calibration.calibrate": "model manifests out",
}
OPTIONS = {
    "": "--version",
    "predict": (
        "--out -o --save --families --method --scheme --preset --min-plddt --fasta-as "
        "--query --chain --plddt --no-plddt --column --checkpoint --esm --esm-folder "
        "--device --scheduler --library --max-template-identity --database --msa-server"
    ),
    "evaluate": "--saved --per-chain --against",
    "dataset": "--out -o --valid-share --seed --overwrite",
    "train": "",
    "calibrate": (
        "--out -o --only --scheme --preset --limit --library --train --esm-folder "
        "--device"
    ),
    "library build": "--out -o --replace --esm --esm-folder --device",
}
CHOICES = {
    "method": "fupred esm structure threadom domhr consensus",
    "scheme": "scop cath",
    "preset": "calibrated paper",
    "esm": "8M 35M 150M 650M",
    "fasta_as": "auto alignment sequences",
    "column": "sequence msa structure neighbours",
}
SAVED_FILES = {
    "contacts": "1emd.rr",
    "fasta": "1emd.domains.fasta",
    "constructs": "1emd.constructs.tsv",
    "gff3": "1emd.gff3",
    "json": "1emd.json",
    "pymol": "1emd.pml",
    "chimerax": "1emd.cxc",
    "pdb": "1emd.domain1.pdb",
    "plot": "1emd.png",
    "report": "report.html",
    "merged-fasta": "domains.fasta",
    "merged-gff3": "domains.gff",
}
#: New columns follow these, so that programs that count columns keep working.
LEADING_COLUMNS = {
    "domains.tsv": (
        "chain_id sequence_md5 nres ndom chopping confidence time_sec method neff "
        "templates flags scheme"
    ),
    "regions.tsv": (
        "chain_id kind chopping confidence length start_interval end_interval "
        "mean_plddt family domain start end"
    ),
    "1emd.constructs.tsv": (
        "chain_id domains rank start end chopping length notes sequence"
    ),
}
JSON_KEYS = (
    f"format_version {LEADING_COLUMNS['domains.tsv']} sequence domains numbering "
    "scores domain_confidences boundary_intervals domain_families split_tree provenance"
)
PREDICTION_ATTRIBUTES = (
    "target.id target.sequence chopping confidence method scheme neff flags templates "
    "time_sec calibrated model domains domains.segments domains.labels regions record "
    "region_records plot same_domain.probabilities same_domain.step contacts "
    "boundary_probability scores domain_families"
)
REGION_ATTRIBUTES = (
    "kind segments chopping length mean_plddt number confidence intervals family"
)
SCORE_FIELDS = "subset chains metric value low high baseline"
DIFFERENCE_FIELDS = "subset chains metric value against difference low high"
CHAIN_SCORE_FIELDS = (
    "id length scheme true predicted true_domains predicted_domains matched_domains "
    "ndo dbd"
)


def assert_starts_with(names, expected_names):
    assert list(names)[: len(expected_names.split())] == expected_names.split()


@pytest.fixture(scope="module")
def saved_run(tmp_path_factory):
    """The prediction of one structure, and the directory of all its saved files."""
    directory = tmp_path_factory.mktemp("results")
    path = TRAINING_EXAMPLES / "1emd.pdb"
    (prediction,) = respre_domain.predict(path, out=directory, save=SAVED_FILES)
    return prediction, directory


@pytest.mark.parametrize("name", PARAMETERS)
def test_functions_keep_their_parameters(name):
    parameters = inspect.signature(resolve_name(f"respre_domain.{name}")).parameters
    assert set(PARAMETERS[name].split()) <= set(parameters)


def test_errors_keep_their_base_class():
    for name in ("InputError", "ModelError", "SearchError"):
        assert issubclass(getattr(respre_domain, name), respre_domain.RespreDomainError)


@pytest.mark.parametrize("command_name", OPTIONS)
def test_commands_keep_their_options(command_name):
    command = typer.main.get_command(app)
    for word in command_name.split():
        command = command.commands[word]
    flags = {flag for p in command.params for flag in (*p.opts, *p.secondary_opts)}
    assert set(OPTIONS[command_name].split()) <= flags


@pytest.mark.parametrize("keyword", CHOICES)
def test_options_keep_their_choices(keyword):
    with pytest.raises(respre_domain.InputError, match="is not one of") as error:
        respre_domain.Predictor(**{keyword: "unknown"})
    choices = str(error.value).split("is not one of ")[1].split(", ")
    assert set(CHOICES[keyword].split()) <= set(choices)


def test_predictions_keep_their_attributes(saved_run):
    prediction, _ = saved_run
    attrgetter(*PREDICTION_ATTRIBUTES.split())(prediction)
    attrgetter(*REGION_ATTRIBUTES.split())(prediction.regions[0])
    assert isinstance(prediction, respre_domain.Prediction)
    assert isinstance(prediction.regions[0], respre_domain.Region)
    assert prediction.domains.segments[0][0]._fields == ("start", "stop")
    assert_starts_with(prediction.record(), LEADING_COLUMNS["domains.tsv"])
    region_keys = {*LEADING_COLUMNS["regions.tsv"].split(), "sequence"}
    assert region_keys <= set(prediction.region_records()[0])


def test_saved_files_keep_their_names_columns_and_keys(saved_run):
    _, directory = saved_run
    assert "msa" in OUTPUT_TYPES
    assert set(SAVED_FILES.values()) <= {path.name for path in directory.iterdir()}
    for name, columns in LEADING_COLUMNS.items():
        assert_starts_with(parse_tsv((directory / name).read_text())[0], columns)
    record = json.loads((directory / "1emd.json").read_text())
    assert set(JSON_KEYS.split()) <= set(record)


def test_scores_keep_their_fields(saved_run):
    _, directory = saved_run
    arguments = (directory / "domains.tsv", TRAINING_EXAMPLES / "train.tsv")
    for keywords, fields in (
        ({}, SCORE_FIELDS),
        ({"per_chain": True}, CHAIN_SCORE_FIELDS),
        ({"against": directory}, DIFFERENCE_FIELDS),
    ):
        first_row, *_ = respre_domain.evaluate(*arguments, **keywords)
        assert_starts_with(first_row._fields, fields)
