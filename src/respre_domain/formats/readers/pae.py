"""Reading predicted aligned error (PAE) files, and mapping their tokens to residues."""

import io
import math
import zipfile
from codecs import BOM_UTF8
from typing import NamedTuple

import msgspec
import numpy as np
from jaxtyping import Bool, Float, Float16, Int
from numpy.lib.format import MAGIC_PREFIX

from respre_domain.core.errors import InputError
from respre_domain.formats.readers.atoms import CoordinateModel, find_changes
from respre_domain.formats.readers.contacts import get_square_size, read_array
from respre_domain.formats.text import InputFile, read_bytes

#: The maximum side of a PAE matrix. The AlphaFold 3 server accepts 5,000 tokens.
MAX_TOKENS = 8_000
#: The maximum size of a decompressed PAE file.
MAX_BYTES = 800_000_000
#: The maximum PAE, in Å. Predictors' last bin is at about 32.
MAX_PAE = 100
#: The mean difference, on a scale of 100, above which a PAE file's pLDDT is not that of
#: the model.
MAX_PLDDT_DIFFERENCE = 0.25

#: The residues that every predictor represents by one token.
_STANDARD_RESIDUES = np.array(
    b"ALA ARG ASN ASP CYS GLN GLU GLY HIS ILE LEU LYS MET PHE PRO SER THR TRP TYR VAL "
    b"UNK A C G U N DA DC DG DT DN".split()
)
_ZIP_SIGNATURE = b"PK\x03\x04"
_NPZ_MEMBERS = ("pae.npy", "predicted_aligned_error.npy")


class PaeData(NamedTuple):
    """The content of a PAE file."""

    #: In Å, with one row and one column per token.
    matrix: Float[np.ndarray, "tokens tokens"]
    #: AlphaFold 3's chain id and residue number of each token.
    token_labels: list[tuple[str, int]] | None = None
    #: ColabFold's pLDDT per token, and AlphaFold 3's per atom.
    token_plddt: list[float] | None = None
    atom_plddt: list[float] | None = None


class _PaeDocument(msgspec.Struct):
    """The keys of predictors' JSON files. Rows are decoded singly, to save memory."""

    #: ColabFold's scores, and AlphaFold 3's confidences and full data.
    pae: list[msgspec.Raw] | None = None
    #: AlphaFold DB, AlphaFold 2 and ColabFold's `predicted_aligned_error_v1`.
    predicted_aligned_error: list[msgspec.Raw] | None = None
    #: Protenix.
    token_pair_pae: list[msgspec.Raw] | None = None
    #: AlphaFold DB before version 3: the matrix in row-major order.
    distance: list[float] | None = None
    token_chain_ids: list[str] | None = None
    token_res_ids: list[int] | None = None
    plddt: list[float] | float | None = None
    atom_plddts: list[float] | None = None


_DOCUMENT_DECODER = msgspec.json.Decoder(_PaeDocument | tuple[_PaeDocument])
_ROW_DECODER = msgspec.json.Decoder(list[float])


def read_pae(file: InputFile) -> PaeData | None:
    """Read a PAE file of ColabFold, AlphaFold 2, 3 or DB, Boltz, Chai or Protenix.

    Parameters
    ----------
    file : Path or MemoryFile
        A JSON, `.npz` or `.npy` file, which may be compressed.

    Returns
    -------
    PaeData or None
        None for a file of scores that has no PAE.

    Raises
    ------
    InputError
        If the file is damaged or too large, or its matrix is not a PAE.
    """
    data = read_bytes(file, MAX_BYTES)
    pae: PaeData | None
    try:
        if data.startswith(MAGIC_PREFIX):
            pae = PaeData(read_array(io.BytesIO(data), _check_header).squeeze())
        else:
            pae = (
                _parse_npz(data)
                if data.startswith(_ZIP_SIGNATURE)
                else _parse_json(data)
            )
    except InputError:
        raise
    except Exception as error:  # zipfile, zlib, NumPy and msgspec raise many classes
        raise InputError(f"is not a valid PAE file: {error}") from error
    if pae and not 0 <= pae.matrix.min() <= pae.matrix.max() <= MAX_PAE:
        raise InputError(f"is not a PAE: it has values outside 0 to {MAX_PAE} Å")
    return pae


def _check_header(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if (size := get_square_size(shape, dtype, "matrix of PAE")) > MAX_TOKENS:
        raise InputError(f"has {size:,} tokens; the limit for a PAE is {MAX_TOKENS:,}")


def _parse_npz(data: bytes) -> PaeData | None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for name in filter(archive.namelist().__contains__, _NPZ_MEMBERS):
            with archive.open(name) as stream:
                return PaeData(read_array(stream, _check_header).squeeze())
    return None


def _parse_json(data: bytes) -> PaeData | None:
    document = _DOCUMENT_DECODER.decode(data.removeprefix(BOM_UTF8))
    if isinstance(document, tuple):
        (document,) = document
    if document.distance:
        size = math.isqrt(len(document.distance))
        return PaeData(np.array(document.distance, np.float32).reshape(size, size))
    rows = document.pae or document.predicted_aligned_error or document.token_pair_pae
    if not rows:
        return None
    _check_header((len(rows), len(rows)), np.dtype(np.float32))
    matrix = np.empty((len(rows), len(rows)), np.float32)
    for index, row in enumerate(map(_ROW_DECODER.decode, rows)):
        if len(row) != len(rows):
            raise InputError(f"has {len(rows):,} rows, but {len(row):,} columns")
        matrix[index] = row
    labels = None
    if document.token_chain_ids and document.token_res_ids:
        labels = list(
            zip(document.token_chain_ids, document.token_res_ids, strict=True)
        )
        if len(labels) != len(rows):
            raise InputError(f"has {len(rows):,} rows, but {len(labels):,} token ids")
    token_plddt = document.plddt if isinstance(document.plddt, list) else None
    return PaeData(matrix, labels, token_plddt, document.atom_plddts)


def select_residue_pae(
    pae: PaeData,
    model: CoordinateModel,
    protein_indices: Int[np.ndarray, " protein_residues"],
    selected_indices: Int[np.ndarray, " length"],
) -> Float16[np.ndarray, "length length"]:
    """Extract the PAE between residues, after checking that it belongs to their model.

    Parameters
    ----------
    pae : PaeData
        The content of the PAE file.
    model : CoordinateModel
        The model, with its nucleic acids and ligands.
    protein_indices : ndarray, shape=(protein_residues,), dtype=int
        The index in `model.atoms` of the Cα of every protein residue.
    selected_indices : ndarray, shape=(length,), dtype=int
        The subset of `protein_indices` to extract, in the order of the result.

    Raises
    ------
    InputError
        If the tokens or the pLDDT of `pae` are not those of `model`.
    """
    if pae.token_labels:
        token_by_atom = _map_labelled_tokens(pae.token_labels, model, protein_indices)
    else:
        token_by_atom = _infer_tokens(len(pae.matrix), model, protein_indices)
    b_factors = model.atoms["b_factor"]
    if pae.token_plddt and len(pae.token_plddt) == len(pae.matrix):
        token_plddt = np.array(pae.token_plddt)[token_by_atom[protein_indices]]
        _check_plddt(token_plddt, b_factors[protein_indices])
    if pae.atom_plddt and len(pae.atom_plddt) == len(b_factors):
        _check_plddt(np.array(pae.atom_plddt), b_factors)
    tokens = token_by_atom[selected_indices]
    return pae.matrix[tokens].take(tokens, axis=1).astype(np.float16)


def _check_plddt(expected: np.ndarray, b_factors: np.ndarray) -> None:
    """Reject the PAE of another model of the same sequences, such as another rank."""
    if b_factors.min() == b_factors.max():
        return
    expected, actual = (
        values * (100 if values.max() <= 1 else 1) for values in (expected, b_factors)
    )
    if (difference := np.abs(expected - actual).mean()) > MAX_PLDDT_DIFFERENCE:
        raise InputError(f"its pLDDT differs from the model's by {difference:.1f}")


def _map_labelled_tokens(
    labels: list[tuple[str, int]],
    model: CoordinateModel,
    protein_indices: Int[np.ndarray, " protein_residues"],
) -> Int[np.ndarray, " atoms"]:
    """Return the token of each protein Cα, from AlphaFold 3's chain ids and numbers."""
    tokens_by_chain: dict[str, dict[int, list[int]]] = {}
    for token, (chain_id, number) in enumerate(labels):
        tokens_by_chain.setdefault(chain_id, {}).setdefault(number, []).append(token)
    first_ids = model.chain_ids[find_changes(model.chain_ids)]
    model_ids = list(dict.fromkeys(first_ids.astype(str).tolist()))
    if len(model_ids) != len(tokens_by_chain):
        raise InputError(
            f"it has {len(tokens_by_chain)} chains, and the model {len(model_ids)}"
        )

    residues, numbers = model.atoms["residue"], model.atoms["number"]
    token_by_atom = np.full(len(residues), -1)
    # Chains are paired by order: local AlphaFold 3 may name them A, B, ... in the PAE
    # file, whatever their ids in the model are.
    for chain_id, tokens_by_number in zip(
        model_ids, tokens_by_chain.values(), strict=True
    ):
        is_in_chain = model.chain_ids == chain_id.encode()
        if not len(indices := protein_indices[is_in_chain[protein_indices]]):
            continue
        if differing := set(numbers[is_in_chain].tolist()) ^ set(tokens_by_number):
            raise InputError(
                f"only one of them has residue {min(differing)} of chain {chain_id}"
            )
        # A modified residue has one token per atom, in the order of the model's atoms.
        offsets = indices - residues.searchsorted(residues[indices])
        for index, offset in zip(indices, offsets, strict=True):
            tokens = tokens_by_number[numbers[index]]
            token_by_atom[index] = tokens[min(offset, len(tokens) - 1)]
    return token_by_atom


def _infer_tokens(
    token_count: int,
    model: CoordinateModel,
    protein_indices: Int[np.ndarray, " protein_residues"],
) -> Int[np.ndarray, " atoms"]:
    """Return each atom's token, under the tokenisation that gives `token_count`.

    AlphaFold 2 has a token per protein residue. AlphaFold 3, Boltz-1, Chai and Protenix
    have one per standard residue or nucleotide, and one per heavy atom of the rest.
    Boltz-2 differs from those in having one token per modified residue.
    """
    atoms = model.atoms
    is_token: Bool[np.ndarray, " atoms"] = np.zeros(len(atoms), bool)
    is_token[protein_indices] = True
    if token_count == len(protein_indices):
        return np.cumsum(is_token) - 1
    is_first_atom = find_changes(atoms["residue"])
    is_heavy = ~np.isin(atoms["element"], (b"H", b"D"))
    is_standard = np.isin(atoms["residue_name"], _STANDARD_RESIDUES)
    is_polymer = np.isin(model.parts, model.parts[is_standard])
    counts = [len(protein_indices)]
    for has_single_token in (is_standard, is_polymer):
        tokens = np.cumsum(np.where(has_single_token, is_first_atom, is_heavy)) - 1
        if tokens[-1] + 1 == token_count:
            return tokens
        counts.append(int(tokens[-1]) + 1)
    raise InputError(
        f"it has {token_count:,} rows, where the model has {counts[0]:,} protein "
        f"residues and {counts[1]:,} tokens"
    )
