"""The `dataset` command, on alignments and on boundary files."""

import shutil
from pathlib import Path

import gemmi
import pytest
from helpers import TRAINING_EXAMPLES

from respre_domain.formats.manifest import read_manifest

#: Each chops 1emd into 1-100_251-300 and 101-250, in its classification's format.
BOUNDARY_FILES = {
    "cath-domain-boundaries.txt": (
        "# CATH\n"
        "1emdA D02 F01  2  A  -10 - A   89 -  A  240 - A  289 -  "
        "1  A   90 - A  239 -  A  290 - A  301 - (12)\n"
        "1yebA D01 F00  1  A   -5 - A  500 -\n"
    ),
    "cath-b-newest-all": (
        "1emdA01 v4_3_0 3.40.50.720 -10-89:A,240-289:A\n"
        "1emdA02 putative 3.90.110.10 90-239:A\n"
        "1yebA00 v4_3_0 1.10.760.10 -5-500:A\n"
    ),
    "dir.cla.scope.txt": (
        "# dir.cla.scope.txt\n"
        "d1emda1\t1emd\tA:-10-89,A:240-289\tc.2.1.5\t30133\tcl=51349,px=30133\n"
        "d1emda2\t1emd\tA:90-239\td.162.1.1\t42096\tcl=53931,px=42096\n"
        "d1emda3\t1emd\tA:290-301\tl.1.1.1\t42097\tcl=310555,px=42097\n"
        "d1yeba_\t1yeb\tA:\ta.3.1.1\t15838\tcl=46456,px=15838\n"
    ),
    "ecod.domains.txt": (
        "#uid\tecod_domain_id\tmanual_rep\tf_id\tpdb\tchain\tpdb_range\tseqid_range\n"
        "000000001\te1emdA1\tAUTO_NONREP\t2003.1.1\t1emd\tA\tA:-10-89,A:240-289\tA:1-9\n"
        "000000002\te1emdA2\tMANUAL_REP\t279.1.1\t1emd\tA\tA:90-239\tA:10-19\tx\n"
        "000000003\te1yebA1\tAUTO_NONREP\t107.1.1\t1yeb\tA\tA:-5-500\tA:1-108\n"
    ),
}


def read_rows(*manifests):
    return {row.id: row for path in manifests for row in read_manifest(Path(path))}


def copy_examples(directory, extension, sources):
    Path(directory).mkdir(exist_ok=True)
    for name, source in sources.items():
        shutil.copy(
            TRAINING_EXAMPLES / f"{source}.{extension}",
            f"{directory}/{name}.{extension}",
        )


def write_structures():
    """Write 1yeb, and 1emd as mmCIF with author numbers from -10."""
    copy_examples("pdb", "pdb", {"pdb1yeb": "1yeb", "model": "1adz"})
    structure = gemmi.read_structure(str(TRAINING_EXAMPLES / "1emd.pdb"))
    for index, residue in enumerate(structure[0]["A"]):
        residue.seqid.num = index - 10
    structure.setup_entities()
    structure.make_mmcif_document().write_file("pdb/1EMD.cif")


def test_pairs_by_name_or_sequence_and_keeps_families_together(cli):
    names = {"1emd": "1emd", "1adz": "1adz"}
    copies = {"cytochrome": "1yeb", "twin": "1yeb", "lonely": "1a0j"}
    copy_examples("msa", "a3m", names | copies)
    copy_examples("pdb", "pdb", names | {"1yeb": "1yeb"})
    Path("pdb/broken.cif").write_text("data_x\nloop_ '")

    status, _, messages = cli("dataset", "msa", "pdb", "-o", "data")
    assert status == 0
    assert "broken.cif: cannot be read" in messages
    assert "lonely.a3m: no structure" in messages
    train = read_rows("data/train.tsv")
    assert (
        train["cytochrome"].structure.name == train["twin"].structure.name == "1yeb.pdb"
    )
    assert (len(train), len(read_rows("data/valid.tsv"))) == (3, 1)


def test_alignments_alone_give_manifests(cli):
    copy_examples("msa", "a3m", {"a": "1yeb", "b": "1adz"})
    assert cli("dataset", "msa", "-o", "data")[0] == 0
    rows = read_rows("data/train.tsv", "data/valid.tsv").values()
    assert sorted((row.msa.name, row.structure) for row in rows) == [
        ("a.a3m", None),
        ("b.a3m", None),
    ]


@pytest.mark.parametrize("name", BOUNDARY_FILES)
def test_boundary_file_maps_author_numbers_to_choppings(cli, name):
    write_structures()
    Path(name).write_text(BOUNDARY_FILES[name])
    status, _, messages = cli("dataset", name, "pdb", "-o", "data")
    assert status == 0
    assert "model.pdb: its name is not a PDB id" in messages
    rows = read_rows("data/train.tsv", "data/valid.tsv")
    assert str(rows["1emdA"].domains) == "1-100_251-300,101-250"
    assert str(rows["1yebA"].domains) == f"1-{len(rows['1yebA'].sequence)}"
    assert rows["1emdA"].scheme == ("cath" if "cath" in name else "scop")


def test_published_ids_replace_the_split(cli):
    write_structures()
    Path("cath.txt").write_text(BOUNDARY_FILES["cath-b-newest-all"])
    Path("test-cath.tsv").write_text(
        "id\tscheme\tcluster\n1emd_A-cath\tcath\tc7\n1yebA\tscop\tc8\n9xyzA\t\tc9\n"
    )
    assert (
        cli("dataset", "cath.txt", "pdb", "--ids", "test-cath.tsv", "-o", "data")[0]
        == 0
    )
    (row,) = read_manifest(Path("data/test-cath.tsv"))
    assert (row.id, row.cluster) == ("1emd_A-cath", "c7")


def test_boundary_file_in_seqres_numbering_is_refused(cli):
    write_structures()
    Path("seqres.txt").write_text("1emdA01\t1-100\n")
    status, _, messages = cli("dataset", "seqres.txt", "pdb", "-o", "data")
    assert status == 1
    assert "line 1" in messages
    assert "cath-domain-boundaries.txt" in messages
