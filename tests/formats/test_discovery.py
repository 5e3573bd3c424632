"""Directories, archives and structure predictors' jobs as inputs."""

import gzip
import io
import json
import logging
import random
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import TRAINING_EXAMPLES, parse_tsv
from hypothesis import given
from hypothesis import strategies as st

import respre_domain
from respre_domain.core.errors import InputError
from respre_domain.core.options import ReaderOptions
from respre_domain.formats.readers import file_trees
from respre_domain.formats.readers.discovery import count_targets, read_inputs
from respre_domain.formats.readers.file_trees import DirectoryTree, open_archive
from respre_domain.formats.readers.selection import FileSelection
from respre_domain.formats.text import MemoryFile

MODEL = (TRAINING_EXAMPLES / "1adz.pdb").read_bytes()
MODEL_LENGTH = 71
FASTA = b">protein\nMKVLAAGHEWRTMKVLAAGHEWRT\n"
TAG = "alphafold2_ptm_model_3_seed_000"


def encode_json(**fields):
    return json.dumps(fields).encode()


def encode_npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def make_empty_files(names):
    return dict.fromkeys(names.split(), b"")


#: For each layout, its files, the best model as (id, file, PAE file), and all ids.
LAYOUTS = {
    "colabfold": (
        make_empty_files(
            f"p_unrelaxed_rank_001_{TAG}.pdb p_relaxed_rank_001_{TAG}.pdb "
            f"p_unrelaxed_rank_002_{TAG}.pdb p_unrelaxed_rank_002_{TAG}.r0.pdb "
            f"p_scores_rank_001_{TAG}.json p_scores_rank_002_{TAG}.json p.a3m p.fasta "
            f"p_single_repr_rank_001_{TAG}.npy p_env/uniref.a3m p_env/out.tar.gz "
            "p_env/templates_101/1abc.cif p_pairgreedy/pair.a3m failed.a3m cite.bibtex "
            "p.result.zip"
        ),
        ("p", f"p_relaxed_rank_001_{TAG}.pdb", f"p_scores_rank_001_{TAG}.json"),
        "p_rank_001 p_rank_002",
    ),
    "colabfold 1.3": (
        make_empty_files(
            "p_unrelaxed_rank_10_model_1.pdb p_unrelaxed_rank_2_model_3.pdb "
            "p_unrelaxed_rank_2_model_3_scores.json p_predicted_aligned_error_v1.json"
        ),
        (
            "p",
            "p_unrelaxed_rank_2_model_3.pdb",
            "p_unrelaxed_rank_2_model_3_scores.json",
        ),
        "p_rank_2 p_rank_10",
    ),
    "alphafold 2": (
        make_empty_files(
            "p/ranked_0.pdb p/ranked_0.cif p/ranked_1.pdb p/relaxed_model_2_pred_0.pdb "
            "p/unrelaxed_model_1_pred_0.pdb p/msas/A/uniref90_hits.sto "
            "p/pae_model_1_pred_0.json p/pae_model_2_pred_0.json"
        )
        | {
            "p/ranking_debug.json": encode_json(
                order=["model_2_pred_0", "model_1_pred_0"]
            )
        },
        ("p", "p/ranked_0.cif", "p/pae_model_2_pred_0.json"),
        "p_ranked_0 p_ranked_1",
    ),
    "alphafold server": (
        make_empty_files(
            "fold_p_model_0.cif fold_p_model_1.cif fold_p_full_data_0.json "
            "fold_p_full_data_1.json msas/fold_p_paired_msa_chains_a.a3m "
            "templates/fold_p_template_hit_0_chains_a.cif"
        )
        | {
            f"fold_p_summary_confidences_{index}.json": encode_json(ranking_score=0.9)
            for index in (0, 1)
        },
        ("fold_p", "fold_p_model_0.cif", "fold_p_full_data_0.json"),
        "fold_p_model_0 fold_p_model_1",
    ),
    "alphafold 3.0.0, in a directory with a timestamp": (
        make_empty_files(
            "p_2025/p_model.cif p_2025/p_confidences.json p_2025/seed-1_sample-0/model.cif "
            "p_2025/seed-1_sample-1/model.cif p_2025/seed-1_sample-1/confidences.json"
        )
        | {
            "p_2025/ranking_scores.csv": b"seed,sample,ranking_score\n1,0,0.5\n1,1,0.6\n"
        },
        ("p", "p_2025/p_model.cif", "p_2025/p_confidences.json"),
        "p_seed-1_sample-1 p_seed-1_sample-0",
    ),
    "alphafold 3, compressed and without the top copy": (
        make_empty_files(
            "p/seed-1_sample-0/p_seed-1_sample-0_model.cif.zst "
            "p/seed-2_sample-0/p_seed-2_sample-0_model.cif.zst "
            "p/seed-2_sample-0/p_seed-2_sample-0_confidences.json.zst"
        )
        | {
            "p/p_ranking_scores.csv": b"seed,sample,ranking_score\n1,0,0.501\n2,0,0.502\n"
        },
        (
            "p",
            "p/seed-2_sample-0/p_seed-2_sample-0_model.cif.zst",
            "p/seed-2_sample-0/p_seed-2_sample-0_confidences.json.zst",
        ),
        "p_seed-2_sample-0 p_seed-1_sample-0",
    ),
    "boltz, with one score missing": (
        make_empty_files(
            "predictions/p/p_model_0.pdb predictions/p/p_model_1.pdb "
            "predictions/p/pae_p_model_0.npz msa/p_unpaired_tmp_env/uniref.a3m"
        )
        | {
            "predictions/p/confidence_p_model_1.json": encode_json(confidence_score=0.7)
        },
        ("p", "predictions/p/p_model_0.pdb", "predictions/p/pae_p_model_0.npz"),
        "p_model_0 p_model_1",
    ),
    "chai, with two trunks": (
        make_empty_files(
            "p/trunk_0/pred.model_idx_0.cif p/trunk_1/pred.model_idx_3.cif "
            "p/trunk_1/pae.model_idx_3.npy p/msas/mmseqs/uniref.a3m p/input.fasta"
        )
        | {
            "p/trunk_0/scores.model_idx_0.npz": encode_npz(aggregate_score=[0.2]),
            "p/trunk_1/scores.model_idx_3.npz": encode_npz(aggregate_score=[0.3]),
        },
        ("p", "p/trunk_1/pred.model_idx_3.cif", "p/trunk_1/pae.model_idx_3.npy"),
        "p_trunk_1_model_idx_3 p_trunk_0_model_idx_0",
    ),
    "chai server": (
        make_empty_files(
            "p/pred.rank_0.cif p/pred.rank_1.cif p/pae.rank_0.npy p/pae.rank_1.npy"
        ),
        ("p", "p/pred.rank_0.cif", "p/pae.rank_0.npy"),
        "p_rank_0 p_rank_1",
    ),
    "protenix, with two seeds": (
        make_empty_files(
            "p/seed_1/predictions/p_sample_0.cif p/seed_2/predictions/p_sample_0.cif "
            "p/seed_2/predictions/p_full_data_sample_0.json p/msa/0/pairing.a3m"
        )
        | {
            f"p/seed_{seed}/predictions/p_summary_confidence_sample_0.json": encode_json(
                ranking_score=seed / 10
            )
            for seed in (1, 2)
        },
        (
            "p",
            "p/seed_2/predictions/p_sample_0.cif",
            "p/seed_2/predictions/p_full_data_sample_0.json",
        ),
        "p_seed_2_sample_0 p_seed_1_sample_0",
    ),
    "alphafold db": (
        make_empty_files(
            "AF-P1-F1-model_v6.pdb.gz AF-P1-F1-model_v6.cif.gz AF-P1-F1-msa_v6.a3m "
            "AF-P1-F1-predicted_aligned_error_v6.json.gz"
        ),
        (
            "AF-P1-F1-model_v6",
            "AF-P1-F1-model_v6.cif.gz",
            "AF-P1-F1-predicted_aligned_error_v6.json.gz",
        ),
        "AF-P1-F1-model_v6",
    ),
}


def write_directory(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory


def pack_files(files, extension):
    buffer = io.BytesIO()
    if extension == "zip":
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return buffer.getvalue()
    compression = {"tgz": "gz"}.get(extension, extension[4:])
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def write_archive(path, files):
    path.write_bytes(pack_files(files, path.name.split(".", 1)[1]))
    return path


def read_outcomes(*paths, **options):
    """Return each chain's id, or the message of the error in its position."""
    outcomes = read_inputs(paths, ReaderOptions(**options))
    return [str(item) if isinstance(item, InputError) else item.id for item in outcomes]


@pytest.fixture
def messages(caplog, monkeypatch):
    """The log, which an earlier command in this process may have detached."""
    monkeypatch.setattr(logging.getLogger("respre_domain"), "propagate", True)
    caplog.set_level(logging.INFO, "respre_domain")
    return caplog


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_job_gives_its_best_model_and_no_side_file(layout, tmp_path):
    files, expected_best, all_ids = LAYOUTS[layout]
    files = {f"run/{name}": content for name, content in files.items()}
    best_id, model_name, pae_name = expected_best
    expected = [(best_id, f"run/{model_name}", f"run/{pae_name}")]
    archive_path = write_archive(tmp_path / "run.tar.gz", files)
    with open_archive(archive_path) as archive:
        for tree in (archive, DirectoryTree(write_directory(tmp_path / "in", files))):
            selection = FileSelection(tree, all_models=False)
            assert [
                (f.target_id, f.name, f.pae_name) for f in selection.files
            ] == expected
            assert selection.warnings == []
            selection = FileSelection(tree, all_models=True)
            assert [file.target_id for file in selection.files] == all_ids.split()


def test_files_beside_a_job_are_still_inputs(tmp_path):
    names = (
        "AF-P1-F1-model_v6.cif 1abc.pdb proteins.fasta msas/family.a3m "
        "nmr_model_1.pdb nmr_model_2.pdb final_model.cif ranked_0.pdb x_sample_1.cif"
    )
    tree = DirectoryTree(write_directory(tmp_path, make_empty_files(names)))
    assert {file.name for file in FileSelection(tree, False).files} == {*names.split()}


def test_colabfold_s_alignments_are_inputs_if_it_made_no_models(tmp_path):
    files = make_empty_files("p.a3m p_env/uniref.a3m cite.bibtex")
    tree = DirectoryTree(write_directory(tmp_path, files))
    assert [file.name for file in FileSelection(tree, False).files] == ["p.a3m"]


def test_a_job_that_cannot_be_ranked_says_so(tmp_path):
    files = make_empty_files("pred.model_idx_0.cif pred.model_idx_1.cif")
    write_directory(tmp_path, files | {"scores.model_idx_0.npz": b"PK damaged"})
    selection = FileSelection(DirectoryTree(tmp_path), False)
    assert [file.name for file in selection.files] == ["pred.model_idx_0.cif"]
    assert "scores.model_idx_0.npz: has no ranking" in selection.warnings[0]
    assert "taken as the first of 2 models" in selection.warnings[1]


def test_one_line_says_what_was_taken(tmp_path, messages):
    files = {f"p_unrelaxed_rank_00{rank}_{TAG}.pdb": MODEL for rank in (1, 2, 3)}
    write_directory(tmp_path, files | {"p.a3m": FASTA, "more/other.fasta": FASTA})
    assert read_outcomes(tmp_path) == ["protein", "p"]
    assert messages.messages == [
        f"{tmp_path}: took 1 best-ranked model of 1 job (1 ColabFold), 0 with a PAE "
        "file, and 1 other file; skipped 2 lower-ranked models, 1 side file "
        "(--all-models takes every model)"
    ]


def test_a_named_file_is_always_read(tmp_path):
    names = [f"p_unrelaxed_rank_00{rank}_{TAG}" for rank in (1, 2)]
    files = {f"{name}.pdb": MODEL for name in names}
    write_directory(
        tmp_path, files | {"p.a3m": FASTA, "q/seed-1_sample-2/model.pdb": MODEL}
    )
    paths = (f"{names[1]}.pdb", "p.a3m", "q/seed-1_sample-2/model.pdb")
    outcomes = read_outcomes(*(tmp_path / path for path in paths))
    assert outcomes == [names[1], "p", "q_seed-1_sample-2"]


@pytest.mark.parametrize("source", ["", "job.zip", "AF-P1-F1-model_v6.pdb"])
def test_the_pae_file_is_read_with_its_model(tmp_path, source):
    pae = json.dumps([{"predicted_aligned_error": [[1] * 9] * 9}]).encode()
    pae_name = "AF-P1-F1-predicted_aligned_error_v6.json.gz"
    files = {"AF-P1-F1-model_v6.pdb": MODEL, pae_name: gzip.compress(pae)}
    if source == "job.zip":
        write_archive(tmp_path / source, files)
    else:
        write_directory(tmp_path, files)
    # A PAE of the wrong size is refused by name, which shows that it was read.
    error, chain_id = read_outcomes(tmp_path / source)
    assert (pae_name in error, chain_id) == (True, "AF-P1-F1-model_v6")


def test_namesakes_take_the_directories_that_differ(tmp_path):
    names = "x.pdb a/best/x.pdb b/best/x.pdb b/best/y.pdb b/best/z.pdb c/best/z.pdb"
    write_directory(tmp_path, dict.fromkeys(names.split(), MODEL))
    assert read_outcomes(tmp_path) == ["a_best_x", "b_best_x", "y", "b_z", "c_z", "x"]


@pytest.mark.parametrize(
    "extension", ["zip", "tar", "tar.gz", "tgz", "tar.bz2", "tar.xz", "tar.zst"]
)
def test_an_archive_is_read_without_unpacking(tmp_path, monkeypatch, extension):
    files = {"./a/x.pdb.gz": gzip.compress(MODEL), "b.fasta": FASTA, "notes.txt": b""}
    hidden_files = {"__MACOSX/a/x.pdb": b"", "a/._x.pdb": b""}
    path = write_archive(tmp_path / f"in.{extension}", files | hidden_files)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    model, protein = read_inputs([path], ReaderOptions())
    assert (model.id, len(model.sequence), protein.id) == ("x", MODEL_LENGTH, "protein")
    assert Path(model.source) == path / "a" / "x.pdb.gz"
    assert list(tmp_path.iterdir()) == [path]
    expected_count = 2 if extension in ("zip", "tar") else None
    assert count_targets([path], ReaderOptions()) == expected_count


def test_archives_in_a_directory_and_in_an_archive(tmp_path):
    inner = pack_files(
        {"y.pdb": MODEL, "z.zip": pack_files({"z.pdb": MODEL}, "zip")}, "zip"
    )
    write_archive(tmp_path / "outer.tar", {"inner.zip": inner})
    write_archive(tmp_path / "code.zip", {"main.py": b""})
    chain_id, error = read_outcomes(tmp_path)
    assert chain_id == "y"
    assert "z.zip: is nested deeper than the limit of 2 archives" in error


def test_a_member_that_points_outside_is_not_read(tmp_path):
    (tmp_path / "outside.pdb").write_bytes(MODEL)
    (tmp_path / "in").mkdir()
    path = write_archive(
        tmp_path / "in" / "x.tar", {"../outside.pdb": b"", "/x.pdb": MODEL}
    )
    with tarfile.open(path, "a") as archive:
        link = tarfile.TarInfo("link.pdb")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "outside.pdb")
        archive.addfile(link)
    path_error, link_error, chain_id = read_outcomes(path)
    assert "outside.pdb: has a path that leaves the archive" in path_error
    assert "link.pdb: is a link" in link_error
    assert chain_id == "x"


@pytest.mark.parametrize("extension", ["zip", "tar.gz"])
@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [
        ("MAX_FILE_COUNT", 1, "has more files than the limit of 1"),
        ("MAX_ARCHIVE_SIZE", 1000, "unpacks to more than the limit"),
        ("MAX_MEMBER_SIZE", 1000, "x.pdb: unpacks to"),
        ("MAX_DEPTH", 1, "x.pdb: is deeper than the limit"),
    ],
)
def test_an_archive_over_a_limit(tmp_path, monkeypatch, extension, limit, value, cause):
    path = write_archive(tmp_path / f"in.{extension}", {"a/b/x.pdb": MODEL, "c": b""})
    monkeypatch.setattr(file_trees, limit, value)
    (error,) = read_outcomes(path)
    assert cause in error


@pytest.mark.parametrize("extension", ["zip", "tar", "tar.gz", "tar.xz"])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.6])
def test_a_truncated_archive_is_refused(tmp_path, extension, fraction):
    path = write_archive(tmp_path / f"in.{extension}", {"x.pdb": MODEL, "y.pdb": MODEL})
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    (error,) = read_outcomes(path)
    assert error.startswith(f"{path}: is damaged or cut short")


def test_a_tar_that_ends_between_members_is_refused(tmp_path):
    path = write_archive(tmp_path / "in.tar", {"x.fasta": FASTA, "y.fasta": FASTA})
    path.write_bytes(path.read_bytes()[: 2 * tarfile.BLOCKSIZE])
    assert read_outcomes(path) == [f"{path}: is damaged or cut short at byte 1,024"]


def test_a_link_cycle_and_a_deep_directory(tmp_path, monkeypatch):
    write_directory(tmp_path, {"a/x.pdb": MODEL, "a/b/c/y.pdb": MODEL})
    (tmp_path / "a" / "cycle").symlink_to(tmp_path)
    monkeypatch.setattr(file_trees, "MAX_DEPTH", 2)
    error, chain_id = read_outcomes(tmp_path)
    assert f"{tmp_path / 'a/b/c'}: is deeper than the limit" in error
    assert chain_id == "x"


@given(st.integers(0, 1000), st.integers(0, 40))
def test_a_compressed_tar_gives_each_group_once_in_any_order(seed, buffer_size):
    names = [f"{number}.{suffix}" for number in range(8) for suffix in ("cif", "json")]
    groups = [names[start : start + 2] for start in range(0, len(names), 2)]
    random.Random(seed).shuffle(names)
    content = pack_files({name: name.encode() for name in names}, "tar.gz")
    with (
        pytest.MonkeyPatch.context() as patch,
        open_archive(MemoryFile("in.tar.gz", content)) as tree,
    ):
        patch.setattr(file_trees, "MAX_BUFFER_SIZE", buffer_size)
        results = sorted(tree.read_groups(groups), key=lambda result: result[0])
    assert [[file.data.decode() for file in files] for _, files in results] == groups


def test_a_result_directory_is_never_searched(cli, tmp_path):
    write_directory(tmp_path / "in", {"x.pdb": MODEL})
    output_directory = tmp_path / "in" / "out"
    options = ("--method", "fupred", "-o", output_directory, "--save", "pdb,contacts")
    _, table, _ = cli("predict", tmp_path / "in", *options)
    status, second_table, messages = cli("predict", tmp_path / "in", *options)
    assert (status, second_table, len(parse_tsv(table))) == (0, table, 1)
    assert "skipped 1 result directory" in messages
    assert "is a result directory" in read_outcomes(output_directory)[0]
    assert read_outcomes(output_directory / "x.domain1.pdb") == ["x.domain1"]
    visible_files = {
        path.name: path.read_bytes() for path in output_directory.glob("[!.]*")
    }
    files = {f"copy/{name}": content for name, content in visible_files.items()}
    (error,) = read_outcomes(write_archive(tmp_path / "copy.zip", files))
    assert "outside result directories" in error


def test_a_directory_of_inputs_may_also_receive_the_tables(cli, tmp_path):
    write_directory(tmp_path, {"x.pdb": MODEL})
    options = ("--method", "fupred", "-o", tmp_path)
    _, table, _ = cli("predict", tmp_path / "x.pdb", *options, "--save", "pdb,contacts")
    assert cli("predict", tmp_path, *options) == (0, table, "")


def test_rows_have_their_source_and_an_archive_resumes(cli, tmp_path):
    files = {f"{job}/pred.rank_{n}.pdb": MODEL for job in "ab" for n in (0, 1)}
    path = write_archive(tmp_path / "jobs.zip", files)
    options = ("--method", "fupred", "-o", tmp_path / "out")
    status, table, _ = cli("predict", path, *options)
    rows = [(row["chain_id"], Path(row["source"])) for row in parse_tsv(table)]
    assert (status, rows) == (
        0,
        [(job, path / job / "pred.rank_0.pdb") for job in "ab"],
    )

    moved_path = path.rename(tmp_path / "moved.zip")
    expected_table = table.replace("jobs.zip", "moved.zip")
    assert cli("predict", moved_path, *options)[1] == expected_table
    assert (tmp_path / "out" / "domains.tsv").read_text() == expected_table
    predictions = respre_domain.predict(moved_path, method="fupred", all_models=True)
    assert [p.target.id for p in predictions] == [
        f"{job}_rank_{n}" for job in "ab" for n in (0, 1)
    ]


def test_a_new_namesake_does_not_duplicate_a_stored_row(cli, tmp_path):
    other_model = (TRAINING_EXAMPLES / "1yeb.pdb").read_bytes()
    for files in ({"a/x.pdb": MODEL}, {"b/x.pdb": other_model}):
        directory = write_directory(tmp_path / "in", files)
        cli("predict", directory, "--method", "fupred", "-o", tmp_path / "out")
    rows = parse_tsv((tmp_path / "out" / "domains.tsv").read_text())
    assert [row["chain_id"] for row in rows] == ["x", "b_x"]
