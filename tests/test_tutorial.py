"""Runs the commands of docs/tutorial.md, on small synthetic input files."""

import gzip
import json
import re
import shlex
import subprocess
from pathlib import Path

import gemmi
import numpy as np
import pytest
from helpers import TRAINING_EXAMPLES, load_example_proteins, parse_tsv, write_complex
from profiles import write_profiles

from respre_domain.core.bundled import EXAMPLES
from respre_domain.formats.readers.structure import read_structure

TUTORIAL = (Path(__file__).parents[1] / "docs/tutorial.md").read_text(encoding="utf-8")
PROTEINS = load_example_proteins()


@pytest.fixture
def run_section(cli, tmp_path, monkeypatch):
    """Runs the section with this word in its title, and returns its last output."""
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(EXAMPLES)

    def run(word):
        sections = TUTORIAL.split("\n## ")[1:]
        (section,) = (item for item in sections if word in item.splitlines()[0])
        for line in "".join(re.findall(r"```sh\n(.*?)```", section, re.S)).splitlines():
            program, *arguments = shlex.split(line)
            if program == "respre-domain":
                status, output, messages = cli(*arguments, "--esm", "8M")
                assert status == 0, messages
            elif program != "foldseek":
                output = subprocess.check_output(line, shell=True, text=True)
        return output

    return run


def test_constructs_for_one_protein(run_section):
    rows = parse_tsv(run_section("constructs"))
    assert rows[0]["rank"] == "1"
    for row in rows:
        first, last = int(row["start"]), int(row["end"])
        assert row["sequence"] == PROTEINS["SRC_HUMAN"][first - 1 : last]
    assert Path("design/src.png").is_file()


def test_confident_interfaces_in_a_predictor_s_output(run_section):
    """Two ColabFold jobs have the same dimer, but only one a low PAE between chains."""
    for job_name, pae_between_chains in (("bound", 3), ("unbound", 25)):
        pae = np.kron(
            [[1, pae_between_chains], [pae_between_chains, 1]], np.ones((71, 71))
        )
        for rank in (1, 2):
            tag = f"rank_00{rank}_alphafold2_multimer_v3_model_1_seed_000"
            write_complex(Path(f"jobs/{job_name}_unrelaxed_{tag}.pdb"))
            scores = json.dumps({"pae": pae.tolist()})
            Path(f"jobs/{job_name}_scores_{tag}.json").write_text(scores)
    (interface,) = parse_tsv(run_section("interfaces"))
    assert (interface["chain_id_1"], interface["chain_id_2"]) == ("bound_A", "bound_B")
    assert float(interface["mean_pae"]) == 3
    assert len(parse_tsv(Path("complexes/interfaces.tsv").read_text())) == 2
    assert Path("complexes/bound.pml").is_file()


def test_a_proteome(run_section):
    known, novel = PROTEINS["THIO_ECOLI"], PROTEINS["P53_HUMAN"][90:300]
    records = f">known\n{known}\n>novel\n{novel}\n"
    Path("proteome.fasta.gz").write_bytes(gzip.compress(records.encode()))
    uncompressed_path = write_profiles(
        Path("uncompressed_path.hmm"), {"Thioredoxin": known}
    )
    Path("Pfam-A.hmm.gz").write_bytes(gzip.compress(uncompressed_path.read_bytes()))
    unnamed = run_section("proteome").splitlines()
    assert {line.split("\t")[0] for line in unnamed} == {"novel"}
    assert "Name=Thioredoxin" in Path("annotation/domains.gff").read_text()
    assert " Thioredoxin\n" in Path("annotation/domains.fasta").read_text()
    assert Path("annotation/report.html").is_file()


def test_domain_files_from_models(run_section):
    Path("models").mkdir()
    for name in ("1emd", "1yeb"):
        model = gemmi.read_structure(str(TRAINING_EXAMPLES / f"{name}.pdb"))
        for item in model[0].all():
            item.atom.b_iso = 85 + item.residue.seqid.num % 10
        text = f"TITLE     ALPHAFOLD PREDICTION\n{model.make_pdb_string()}"
        Path(f"models/AF-{name}-F1-model_v4.pdb").write_text(text)
    listed_paths = run_section("Foldseek").split()
    rows = parse_tsv(Path("domains/regions.tsv").read_text())
    domains = [row for row in rows if row["kind"] == "domain"]
    assert len(domains) == len(listed_paths) >= 2
    for row in domains:
        path = Path(f"domains/{row['chain_id']}.domain{row['domain']}.pdb")
        ((sequence, _),) = read_structure(path)
        assert len(sequence) == int(row["length"])
        assert 85 <= float(row["mean_plddt"]) < 95
