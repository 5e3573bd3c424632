"""The viewers' scripts select exactly each domain's residues."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from helpers import TRAINING_EXAMPLES
from structure_files import format_pdb_text, make_chain, read_chains

from respre_domain import Domains, Prediction
from respre_domain.core.target import Target
from respre_domain.formats.writers.viewers import format_chimerax, format_pymol

NUMBERING = [-3, -2, "-2A", 0, 1, 2, "2A", "2B", 3, 1001, 1002, 4, 5, 6]
LABELS = np.array([0, 0, 1, 0, 0, 0, 1, -1, 0, 1, 1, 0, 0, 1])
#: The options of a file's two strands.
CHAINS = {
    "named": [{"chain": "A"}, {"chain": "a"}],
    "namesakes": [{"chain": "A"}, {"chain": "A"}],
    "blank": [{"chain": ""}, {"chain": "1"}],
    "segments": [{"chain": "", "segment": "PROA"}, {"chain": "", "segment": "x;y"}],
    "punctuation": [{"chain": "*"}, {"chain": ";"}],
}
#: Prints the x and y of the Cα in each named selection, which tell every residue apart.
REPORT = """
import json
from pymol import cmd
names = cmd.get_names("public_selections")
points = [cmd.get_coords(f"name CA and {name}")[:, :2].tolist() for name in names]
print("POINTS", json.dumps(points))
"""


def make_predictions(directory, chain_naming):
    first, second = (
        make_chain(numbering=NUMBERING, origin=(0, 40 * index, 5), **options)
        for index, options in enumerate(CHAINS[chain_naming])
    )
    text = format_pdb_text(first, "TER", second)
    (directory / "model.pdb").write_text(text)
    return [
        Prediction(
            Target("x", sequence, structure=structure),
            Domains.from_labels(LABELS),
            confidence=1,
            method="",
        )
        for sequence, structure in read_chains(text)
    ]


@pytest.mark.skipif(not shutil.which("pymol"), reason="needs PyMOL on the PATH")
@pytest.mark.parametrize("chain_naming", CHAINS)
def test_pymol_selects_each_domain_and_nothing_else(tmp_path, chain_naming):
    predictions = make_predictions(tmp_path, chain_naming)
    (tmp_path / "both.pml").write_text(format_pymol(predictions))
    (tmp_path / "report.py").write_text(REPORT)
    command = ["pymol", "-cqk", "model.pdb", "both.pml", "report.py"]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "Error" not in printed
    selected = json.loads(printed.split("POINTS")[1].splitlines()[0])
    expected = [
        prediction.target.structure.coordinates[label == LABELS, 1, :2].tolist()
        for prediction in predictions
        for label in (0, 1)
    ]
    assert sorted(map(sorted, selected)) == sorted(map(sorted, expected))


def test_no_range_holds_an_insertion_code_or_a_negative_number(tmp_path):
    prediction = make_predictions(tmp_path, "named")[0]
    assert r"chain A and resi 0-1+3-5+\-3+\-2+2" + "\n" in format_pymol([prediction])
    assert "/A:6,1001-1002,-2A,2A & protein\n" in format_chimerax([prediction])


def test_a_chain_without_a_usable_id_goes_by_serial_numbers(tmp_path):
    prediction = make_predictions(tmp_path, "punctuation")[1]
    assert "polymer.protein and id 58-113 and resi" in format_pymol([prediction])
    assert "@@serial_number>=58 & @@serial_number<=113" in format_chimerax([prediction])
    assert ";" not in format_pymol([prediction]) + format_chimerax([prediction])


def test_a_complex_has_one_script_in_which_the_colours_continue(cli, tmp_path):
    lines = (TRAINING_EXAMPLES / "1adz.pdb").read_text().splitlines(keepends=True)
    first = [line for line in lines if line.startswith("ATOM")]
    second = [
        f"{line[:21]}B{line[22:30]}{float(line[30:38]) + 90:8.3f}{line[38:]}"
        for line in first
    ]
    path, out = tmp_path / "dimer.pdb", tmp_path / "out"
    path.write_text("".join([*first, "TER\n", *second]))
    assert cli("predict", path, "-o", out, "--save", "pymol,chimerax")[0] == 0
    assert sorted(file.name for file in out.glob("dimer*")) == [
        "dimer.cxc",
        "dimer.pml",
    ]
    pymol, chimerax = (out / "dimer.pml").read_text(), (out / "dimer.cxc").read_text()
    assert (
        "color 0x0072B2, domain_A_1" in pymol and "color 0xE69F00, domain_B_1" in pymol
    )
    assert "color domain_B_1 #E69F00" in chimerax
