"""Structure files: layouts, chain splitting, invalid input and size limits."""

import gzip
import io

import gemmi
import numpy as np
import pytest
from biotite.structure.io import pdbx
from biotite.structure.io.pdb import PDBFile
from helpers import TRAINING_EXAMPLES
from hypothesis import given, settings
from hypothesis import strategies as st
from structure_files import (
    SEQUENCE,
    STANDARD_LAYOUT,
    format_mmcif_text,
    format_pdb_text,
    get_lengths,
    make_chain,
    read_chains,
)

from respre_domain import Domains, InputError, Prediction
from respre_domain.core.alphabet import AMINO_ACIDS
from respre_domain.core.options import ReaderOptions
from respre_domain.core.target import Target
from respre_domain.formats.readers import mmcif as cif_module
from respre_domain.formats.readers import pdb as pdb_module
from respre_domain.formats.readers import structure as structure_module
from respre_domain.formats.readers.inputs import (
    InputReader,
)
from respre_domain.formats.readers.structure import read_structure
from respre_domain.formats.writers.pdb import format_domain_pdbs, format_pdb

LENGTH = len(SEQUENCE)
DISTANT_ORIGIN = (0, 40, 5)
#: The origin of a chain that follows `CHAIN` after two missing residues.
GAP_ORIGIN = (3.6 * (LENGTH + 2), 5, 5)
CHAIN = make_chain()
SEEDED = settings(derandomize=True, max_examples=60, deadline=None)

XYZ = "{x:8.3f}{y:8.3f}{z:8.3f}"
SPACED_XYZ = "{x:8.3f} {y:8.3f} {z:8.3f}"
LAYOUTS = {
    "pqr": "ATOM  {serial:5}  {name:<4} {residue} {chain}{number:4}    "
    + SPACED_XYZ
    + " -0.1000 1.8500",
    "pdbqt": STANDARD_LAYOUT[: STANDARD_LAYOUT.index("{b_factor:")]
    + "  0.00    +0.{serial:03} NA",
    "single spaces": "ATOM {serial} {name} {residue} {chain} {number} " + SPACED_XYZ,
    "tabs": "ATOM\t{serial}\t{name}\t{residue}\t{chain}\t{number}\t{x:f}\t{y:f}\t{z:f}",
    "two decimals": STANDARD_LAYOUT.replace("8.3f", "8.2f"),
    "six-digit serials": STANDARD_LAYOUT.replace("{serial:5}", "100{serial:03}"),
    "indented": "    " + STANDARD_LAYOUT,
    "coordinates only": STANDARD_LAYOUT[: STANDARD_LAYOUT.index(XYZ)] + XYZ,
    "names on the left": STANDARD_LAYOUT.replace(" {name:<3}", "{name:<4}")[:-9],
    "coloured by grep": STANDARD_LAYOUT.replace(
        "ATOM", "\x1b[01;31m\x1b[KATOM\x1b[m\x1b[K"
    ),
    "windows": STANDARD_LAYOUT + "\r",
    "no-break spaces": STANDARD_LAYOUT.replace("  ", " \xa0"),
}


def assert_same_chain(chains, expected):
    ((sequence, structure),), ((expected_sequence, expected_structure),) = (
        chains,
        expected,
    )
    assert (sequence, structure.numbering) == (
        expected_sequence,
        expected_structure.numbering,
    )
    assert structure.chain == expected_structure.chain
    np.testing.assert_allclose(
        structure.coordinates, expected_structure.coordinates, atol=1e-3
    )


def write_and_parse_domains(chain, cuts=()):
    sequence, structure = chain
    domains = Domains.from_cuts(len(sequence), cuts)
    prediction = Prediction(Target("x", sequence, structure=structure), domains, 1, "")
    texts = format_domain_pdbs(prediction)
    return [PDBFile.read(io.StringIO(text)).get_structure(model=1) for text in texts]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_other_layouts_equal_the_standard_layout(layout):
    atoms = make_chain(first_number=-3, origin=(-120, -105, 5))
    chains = read_chains(
        format_pdb_text(atoms, layout=LAYOUTS[layout]).removesuffix("\n")
    )
    assert_same_chain(chains, read_chains(format_pdb_text(atoms)))
    (saved,) = write_and_parse_domains(chains[0])
    assert saved.element.tolist() == list("NCCO") * LENGTH


@pytest.mark.parametrize(
    "names",
    [
        {"LYS": "LYSH", "HIS": "HISB", "CYS": "CYS2", "ASP": "ASPP"},
        {"MET": "NMET", "TRP": "CTRP", "HIS": "HIE", "CYS": "CYX"},
        {"HIS": "HSD", "LYS": "LYN", "GLU": "GLH"},
    ],
)
@pytest.mark.parametrize("layout", [STANDARD_LAYOUT, LAYOUTS["pqr"]])
def test_force_field_residue_names_are_read(names, layout):
    atoms = [
        atom._replace(residue=names.get(atom.residue, atom.residue)) for atom in CHAIN
    ]
    assert_same_chain(
        read_chains(format_pdb_text(atoms, layout=layout)),
        read_chains(format_pdb_text(CHAIN)),
    )


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("AB", "{residue}{chain}{number:4}"),
        ("AB", "{residue} {chain}{number:3}"),
        ("KIN", "{residue} {chain}{number:4}"),
    ],
)
def test_long_chain_ids_are_read(name, columns):
    layout = STANDARD_LAYOUT.replace("{residue:<4}{chain:1}{number:4}", columns)
    ((sequence, structure),) = read_chains(
        format_pdb_text(make_chain(chain=name), layout=layout)
    )
    assert (sequence, structure.chain, structure.numbering[-1]) == (
        SEQUENCE,
        name,
        "14",
    )


@pytest.mark.parametrize("number", ["{number:4}{code:1}", "{number!s:<5}"])
def test_five_digit_residue_numbers_are_read(number):
    layout = STANDARD_LAYOUT.replace("{number:4}{code:1}", number)
    ((_, structure),) = read_chains(
        format_pdb_text(make_chain(first_number=9995), layout=layout)
    )
    assert structure.numbering == tuple(map(str, range(9995, 9995 + LENGTH)))


def make_unnamed_chain(**options):
    return make_chain(chain="", **options)


def add_oxt(atoms):
    return [*atoms, atoms[-1]._replace(name="OXT")]


def wrap_in_model(number, *items):
    return (f"MODEL     {number:4}", *items, "ENDMDL")


OTHER_CHAIN = make_chain("GAVL" * 2, chain="B", origin=DISTANT_ORIGIN)
MOVED_CHAIN = make_chain(origin=DISTANT_ORIGIN)
ION = CHAIN[1]._replace(residue="CA", number=90, y=30)
CHAIN_CASES = {
    "TER, numbers run on": (
        (
            make_unnamed_chain(),
            "TER",
            make_unnamed_chain(first_number=LENGTH + 1, origin=DISTANT_ORIGIN),
        ),
        {"": LENGTH, "#2": LENGTH},
    ),
    "TER, numbers jump": (
        (
            make_unnamed_chain(),
            "TER",
            make_unnamed_chain(first_number=201, origin=DISTANT_ORIGIN),
        ),
        {"": LENGTH, "#2": LENGTH},
    ),
    "OXT, numbers run on": (
        (add_oxt(CHAIN), make_chain(first_number=LENGTH + 1, origin=DISTANT_ORIGIN)),
        {"A": LENGTH, "A#2": LENGTH},
    ),
    "numbers restart": (
        (make_unnamed_chain(), make_unnamed_chain(origin=DISTANT_ORIGIN)),
        {"": LENGTH, "#2": LENGTH},
    ),
    "segments under one id": (
        (
            make_chain(segment="P1"),
            make_chain(first_number=LENGTH + 1, origin=DISTANT_ORIGIN, segment="P2"),
        ),
        {"A": LENGTH, "A#2": LENGTH},
    ),
    "TER at a missing loop": (
        (
            make_unnamed_chain(),
            "TER",
            make_unnamed_chain(first_number=LENGTH + 3, origin=GAP_ORIGIN),
        ),
        {"": 2 * LENGTH},
    ),
    "TER at a long missing loop": (
        (CHAIN, "TER", make_chain(first_number=200, origin=DISTANT_ORIGIN)),
        {"A": 2 * LENGTH},
    ),
    "TER inside a backbone": ((CHAIN[:20], "TER", CHAIN[20:]), {"A": LENGTH}),
    "a renumbered gap": (
        (CHAIN, make_chain(first_number=LENGTH + 1, origin=(50, 35, 5))),
        {"A": 2 * LENGTH},
    ),
    "a break that no loop spans": (
        (CHAIN, make_chain(first_number=LENGTH + 1, origin=DISTANT_ORIGIN)),
        {"A": LENGTH, "A#2": LENGTH},
    ),
    "a fusion with a gap": (
        (make_chain(first_number=1001), "TER", MOVED_CHAIN),
        {"A": 2 * LENGTH},
    ),
    "an ion and a free amino acid": (
        (CHAIN, [ION], "TER", make_chain("E", first_number=99, origin=DISTANT_ORIGIN)),
        {"A": LENGTH},
    ),
    "concatenated files": ((CHAIN, "END", OTHER_CHAIN, "END"), {"A": LENGTH, "B": 8}),
    "concatenated models": (
        (*wrap_in_model(1, CHAIN), "END", *wrap_in_model(1, OTHER_CHAIN)),
        {"A": LENGTH, "B": 8},
    ),
    "concatenated without END": (
        (*wrap_in_model(1, CHAIN), *wrap_in_model(1, OTHER_CHAIN)),
        {"A": LENGTH, "B": 8},
    ),
    "concatenated copies": (
        (CHAIN, "END", MOVED_CHAIN, "END"),
        {"A": LENGTH, "A#2": LENGTH},
    ),
    "an ensemble": (
        (*wrap_in_model(0, CHAIN), *wrap_in_model(1, MOVED_CHAIN), "END"),
        {"A": LENGTH},
    ),
    "frames": (
        (CHAIN, "END", make_chain(origin=(1, 5, 5)), "END", MOVED_CHAIN, "END"),
        {"A": LENGTH},
    ),
    "CASP's models": (
        ("MODEL 1", CHAIN, "END", "MODEL 2", MOVED_CHAIN, "END"),
        {"A": LENGTH},
    ),
    "residues at the origin": (
        (
            [
                atom._replace(x=0, y=0, z=0) if atom.number < 4 else atom
                for atom in CHAIN
            ],
        ),
        {"A": LENGTH - 3},
    ),
}


@pytest.mark.parametrize("case", CHAIN_CASES)
def test_residues_are_split_into_chains(case):
    items, expected = CHAIN_CASES[case]
    assert get_lengths(read_chains(format_pdb_text(*items))) == expected


def test_first_alternative_residue_is_read():
    second = [atom._replace(residue="SER", y=atom.y + 0.3) for atom in CHAIN[4:8]]
    assert read_chains(format_pdb_text(CHAIN[:8], second, CHAIN[8:]))[0][0] == SEQUENCE


def test_atoms_added_at_the_end_are_saved_with_their_residues():
    hydrogens = [atom._replace(name="H") for atom in CHAIN[::4]]
    first, second = write_and_parse_domains(
        read_chains(format_pdb_text(CHAIN, hydrogens))[0], cuts=[5]
    )
    assert (len(first), len(second)) == (5 * 5, 5 * (LENGTH - 5))


@pytest.mark.parametrize(
    "omitted_columns",
    [
        ["label_alt_id"],
        ["label_seq_id"],
        ["group_PDB", "id", "type_symbol", "B_iso_or_equiv", "auth_seq_id"],
    ],
)
def test_mmcif_with_missing_columns_is_read(omitted_columns):
    chains = read_chains(format_mmcif_text(CHAIN, omitted_columns))
    assert_same_chain(chains, read_chains(format_pdb_text(CHAIN)))
    assert (
        write_and_parse_domains(chains[0])[0].element.tolist() == list("NCCO") * LENGTH
    )


def test_concatenated_mmcif_with_long_chain_id_is_read():
    text = format_mmcif_text(CHAIN) + format_mmcif_text(
        make_chain(chain="light_chain_1", origin=DISTANT_ORIGIN)
    )
    assert get_lengths(read_chains(text)) == {"A": LENGTH, "light_chain_1": LENGTH}


def scale_chain(factor):
    return [
        atom._replace(x=atom.x * factor, y=atom.y * factor, z=atom.z * factor)
        for atom in CHAIN
    ]


BOX = "CRYST1   40.000   40.000   40.000  90.00  90.00  90.00 P 1           1"
ARCHIVED = "_audit_conform.dict_name mmcif_pdbx.dic\n#\n"
INVALID_FILES = {
    "is empty": "\n\n",
    "no protein chain": format_pdb_text([ION]),
    "nanometres": format_pdb_text(scale_chain(0.1)),
    "consecutive Cα are 7.2 Å apart": format_pdb_text(scale_chain(1.89)),
    "no usable coordinates$": format_pdb_text(scale_chain(0)),
    "coordinates for residue 1": format_pdb_text(
        [atom._replace(x=np.nan) for atom in CHAIN]
    ),
    "periodic box": format_pdb_text(
        BOX, [atom._replace(x=atom.x % 40) for atom in CHAIN]
    ),
    "two residues numbered 2": format_pdb_text(
        make_chain("MKHA", numbering=[1, 2, 2, 3])
    ),
    "two residues numbered 7": format_pdb_text(
        make_chain("MGGA", numbering=[6, 7, 7, 8])
    ),
    "middle of a line": format_pdb_text(CHAIN)[:-18],
    "no TER or END": format_pdb_text("SEQRES   1 A   20  MET LYS", CHAIN),
    "malformed: ATOM 57 CA": format_pdb_text(
        CHAIN, "ATOM     57  CA  ALA A  15       1.0", "END"
    ),
    "lacks _atom_site.Cartn_z": format_mmcif_text(CHAIN, ["Cartn_z"]),
    "Tag _site.id in loop": format_mmcif_text(CHAIN).replace(
        "_atom_site.id", "_site.id"
    ),
    "not a valid mmCIF": format_mmcif_text(CHAIN)[:-20],
    "no '#' line": format_mmcif_text(CHAIN, header=ARCHIVED),
}


@pytest.mark.parametrize("cause", INVALID_FILES)
def test_errors_name_the_cause(cause):
    with pytest.raises(InputError, match=cause):
        read_chains(INVALID_FILES[cause])


def test_invalid_chain_does_not_affect_another(tmp_path):
    invalid = [atom._replace(chain="B") for atom in scale_chain(0)]
    (tmp_path / "x.pdb").write_text(format_pdb_text(CHAIN, "TER", invalid))
    (chosen,) = InputReader(ReaderOptions(chains=("A",))).read_file(tmp_path / "x.pdb")
    valid, error = InputReader(ReaderOptions()).read_file(tmp_path / "x.pdb")
    assert chosen.id == valid.id == "x_A"
    assert "chain B: has no usable coordinates" in str(error)


def test_size_limits_are_enforced(monkeypatch):
    frames = [item for number in range(1, 40) for item in wrap_in_model(number, CHAIN)]
    monkeypatch.setattr(structure_module, "MAX_BYTES", 100_000)
    assert get_lengths(read_chains(format_pdb_text(*frames))) == {"A": LENGTH}
    with pytest.raises(InputError, match="past the limit"):
        read_chains(format_pdb_text(CHAIN * 40))
    monkeypatch.setattr(structure_module, "MAX_LENGTH", LENGTH - 1)
    with pytest.raises(InputError, match="has 14 residues, past the limit of 13"):
        read_chains(format_pdb_text(CHAIN))


@pytest.mark.parametrize(
    ("module", "format_text"),
    [(pdb_module, format_pdb_text), (cif_module, format_mmcif_text)],
)
def test_overlong_chain_is_rejected_before_parsing(monkeypatch, module, format_text):
    monkeypatch.setattr(cif_module, "_LARGE_FILE_BYTES", 0)
    monkeypatch.setattr(module, "MAX_LENGTH", LENGTH)
    water = [ION._replace(name="O", residue="HOH", number=n) for n in range(100, 120)]
    assert get_lengths(read_chains(format_text(CHAIN + water))) == {"A": LENGTH}
    with pytest.raises(InputError, match="past the limit of 14"):
        read_chains(format_text(make_chain(SEQUENCE + "G")))


@st.composite
def draw_chain(draw):
    """Draw a chain whose numbers may decrease, skip, be negative or have insertion codes."""
    names = st.builds("{}{}".format, st.integers(-99, 2000), st.sampled_from(["", "A"]))
    numbering = draw(st.lists(names, min_size=2, max_size=20, unique=True))
    size = len(numbering)
    sequence = draw(st.text(AMINO_ACIDS, min_size=size, max_size=size))
    origin = draw(st.tuples(*[st.integers(-900, 900)] * 3))
    return (
        sequence,
        tuple(numbering),
        make_chain(sequence, numbering=numbering, origin=origin),
    )


@SEEDED
@given(draw_chain(), st.sampled_from([format_pdb_text, format_mmcif_text]))
def test_chain_round_trips_through_pdb(example, format_text):
    sequence, numbering, atoms = example
    chains = read_chains(format_text(atoms))
    ((actual, structure),) = chains
    assert_same_chain(read_chains(format_pdb(structure.atoms)), chains)
    assert (actual, structure.numbering) == (sequence, numbering)
    points = [(atom.x, atom.y, atom.z) for atom in atoms]
    backbone = structure.coordinates[:, :4].reshape(-1, 3)
    np.testing.assert_allclose(backbone, points, atol=1e-3)


@SEEDED
@given(
    draw_chain(),
    st.sampled_from([format_pdb_text, format_mmcif_text]),
    st.integers(0, 100),
    st.integers(0, 80),
)
def test_truncated_file_is_rejected_or_gives_a_prefix(
    example, format_text, percent, offset
):
    text = format_text(example[2])
    ((_, complete),) = read_chains(text)
    try:
        ((sequence, partial),) = read_chains(
            text[: len(text) * percent // 100 - offset]
        )
    except InputError:
        return
    assert example[0].startswith(sequence)
    assert partial.numbering == complete.numbering[: len(sequence)]
    present = np.isfinite(partial.coordinates)
    expected = complete.coordinates[: len(sequence)]
    np.testing.assert_array_equal(partial.coordinates[present], expected[present])


@SEEDED
@given(draw_chain(), st.data())
def test_chopping_ranges_ascend_and_cover_only_their_segment(example, data):
    _, numbering, atoms = example
    numbers = np.array([atom.number for atom in atoms[::4]])
    labels = [data.draw(st.integers(-1, 2)) for _ in numbering]
    domains = Domains.from_labels(np.array(labels))
    chopping = domains.chopping(numbering)
    assert Domains.parse(chopping, len(labels), numbering) == domains
    for text in chopping.replace(",", "_").split("_") if len(domains) else []:
        ((segment,),) = Domains.parse(text, len(labels), numbering).segments
        inside, outside = numbers[slice(*segment)], np.delete(numbers, slice(*segment))
        assert (np.diff(inside) >= 0).all()
        between = outside[(inside[0] < outside) & (outside < inside[-1])]
        assert set(between) <= set(inside)  # apart from insertion codes


def test_fusion_gets_a_separate_range():
    numbering = [str(number) for number in (1, 2, 1001, 1002, 1009, 7, 8, 9)]
    assert Domains.from_cuts(8, [7]).chopping(numbering) == "1-2_1001-1009_7-8,9-9"


def read_example_trace():
    sequence, structure = read_structure(TRAINING_EXAMPLES / "1emd.pdb")[0]
    return sequence, structure.coordinates[:, 1].astype(float)


def make_confined_walk(length, radius):
    """Return a random walk with steps of 3.8 Å that stays within `radius`."""
    rng, positions = np.random.default_rng(0), [np.zeros(3)]
    while len(positions) < length:
        direction = rng.normal(size=3)
        position = positions[-1] + 3.8 * direction / np.linalg.norm(direction)
        if np.linalg.norm(position) < radius:
            positions.append(position)
    return np.array(positions)


@pytest.mark.parametrize(
    "transform", [np.random.default_rng(0).permutation, lambda x: 10 * x]
)
def test_scattered_coordinates_get_one_error(read_content, transform):
    sequence, positions = read_example_trace()
    atoms = make_chain(sequence, positions=transform(positions))
    (error,) = read_content("scattered.pdb", format_pdb_text(atoms))
    assert "is not a protein backbone: consecutive Cα are" in str(error)


@pytest.mark.parametrize(
    ("cause", "transform"),
    [
        ("collapsed", lambda positions: make_confined_walk(len(positions), 5)),
        ("collapsed", lambda positions: make_confined_walk(len(positions), 14)),
        (
            "overlap",
            lambda positions: np.vstack(
                [
                    positions[:40],
                    positions[39]
                    + make_confined_walk(len(positions) - 40, 5)
                    + [99, 0, 0],
                ]
            ),
        ),
        ("flat", lambda positions: positions * [1, 1, 0]),
        ("flat", lambda positions: positions - positions.mean(1, keepdims=True)),
        ("single residue", lambda positions: positions[:1]),
    ],
)
def test_coordinates_that_are_not_a_protein_are_rejected(cause, transform):
    sequence, positions = read_example_trace()
    positions = transform(positions)
    numbering = [index + 50 * (index >= 40) for index in range(len(positions))]
    atoms = make_chain(
        sequence[: len(positions)], positions=positions, numbering=numbering
    )
    with pytest.raises(InputError, match=cause):
        read_chains(format_pdb_text(atoms))


@settings(max_examples=12)
@given(seed=st.integers(0, 99), length=st.integers(2, 300))
def test_any_segment_of_a_protein_is_accepted(seed, length):
    sequence, positions = read_example_trace()
    start = np.random.default_rng(seed).integers(len(sequence) - length)
    segment = slice(start, start + length)
    text = format_pdb_text(make_chain(sequence[segment], positions=positions[segment]))
    assert get_lengths(read_chains(text)) == {"A": length}


def test_chain_with_half_its_residues_deleted_is_accepted():
    sequence, positions = read_example_trace()
    kept_numbers = set(np.random.default_rng(0).permutation(len(sequence))[:150] + 1)
    atoms = [
        atom
        for atom in make_chain(sequence, positions=positions)
        if atom.number in kept_numbers
    ]
    assert get_lengths(read_chains(format_pdb_text(atoms))) == {"A": 150}


@pytest.mark.parametrize(
    ("distance", "number_step", "is_predicted", "is_copy", "is_split"),
    [
        (40, 1, False, False, True),
        (20, 1, False, False, False),  # renumbered across a missing loop
        (20, 1, False, True, True),
        (20, 1, True, False, True),
        (40, 30, True, False, False),  # residues of low pLDDT were deleted
        (20, 201, True, False, True),
        (20, 201, False, False, False),
    ],
)
def test_proteins_under_one_chain_id_are_split(
    distance, number_step, is_predicted, is_copy, is_split
):
    sequence, positions = read_example_trace()
    plddt = np.linspace(60, 95, 100)
    first = make_chain(sequence[:100], positions=positions, b_factors=plddt)
    second = make_chain(
        sequence[3:83] if is_copy else sequence[200:280],
        first_number=100 + number_step,
        positions=positions[200:] - positions[200] + positions[99] + [distance, 0, 0],
        b_factors=plddt[:80],
    )
    chains = read_chains(format_pdb_text(first, second), plddt=is_predicted)
    assert get_lengths(chains) == ({"A": 100, "A#2": 80} if is_split else {"A": 180})


@given(copy_count=st.integers(2, 4), is_interleaved=st.booleans())
def test_assembly_copies_with_one_chain_id_are_separated(copy_count, is_interleaved):
    copies = [
        make_chain(sequence, chain_id, origin=(offset, 20 * index, 5))
        for chain_id, sequence, offset in [("A", SEQUENCE, 0), ("B", "GAVL", 90)]
        for index in range(copy_count)
    ]
    if is_interleaved:
        copies.sort(key=lambda atoms: atoms[1].y)
    chains = read_chains(
        format_mmcif_text([atom for atoms in copies for atom in atoms])
    )
    origins = [structure.coordinates[0, 1].tolist() for _, structure in chains]
    assert origins == [[atoms[1].x, atoms[1].y, atoms[1].z] for atoms in copies]
    assert all(structure.shares_chain_id for _, structure in chains)
    assert get_lengths(chains)[f"A#{copy_count}"] == LENGTH


def encode_binary_cif(structure):
    text_block = pdbx.CIFFile.deserialize(
        structure.make_mmcif_document().as_string()
    ).block
    block = pdbx.BinaryCIFBlock()
    for name, category in text_block.items():
        block[name] = pdbx.BinaryCIFCategory(
            {
                tag: pdbx.BinaryCIFColumn(
                    column.as_array(float if tag.startswith("Cartn") else str),
                    column.mask and column.mask.array,
                )
                for tag, column in category.items()
            }
        )
    buffer = io.BytesIO()
    pdbx.compress(pdbx.BinaryCIFFile({"x": block}), atol=1e-4).write(buffer)
    return buffer.getvalue()


def test_binary_cif_equals_mmcif(read_content, read_error):
    structure = gemmi.read_structure(str(TRAINING_EXAMPLES / "1a0j.pdb"))
    structure.setup_entities()
    data = encode_binary_cif(structure)
    expected = read_chains(structure.make_mmcif_document().as_string())
    for name, content in {"x.bcif": data, "x": gzip.compress(data)}.items():
        (target,) = read_content(name, content)
        assert_same_chain([(target.sequence, target.structure)], expected)
    assert "cut short BinaryCIF" in read_error("x.bcif", data[:-100])


def test_binary_cif_with_inconsistent_run_lengths_is_rejected(read_error):
    column = pdbx.BinaryCIFData(
        np.array([1, 1, 2], np.int32),
        [pdbx.RunLengthEncoding(), pdbx.ByteArrayEncoding()],
    )
    block = pdbx.BinaryCIFBlock(
        {"atom_site": pdbx.BinaryCIFCategory({"id": pdbx.BinaryCIFColumn(column)})}
    )
    buffer = io.BytesIO()
    pdbx.BinaryCIFFile({"x": block}).write(buffer)
    data = buffer.getvalue().replace(b"rowCount\x03", b"rowCount\x01")
    assert "damaged or cut short BinaryCIF" in read_error("x.bcif", data)
