"""`Target`: a chain to predict, with its alignment, structure or contact map."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float16, Float32, Integer, Shaped, UInt8

from respre_domain.core.alphabet import AMINO_ACIDS, encode_sequence

#: The order of the atoms in `Structure.coordinates`.
ATOMS = ("N", "CA", "C", "O", "CB")
#: Residues are in contact when their Cβ (Cα for glycine) are closer than this, in Å.
CONTACT_DISTANCE = 8.0
#: Contact files omit pairs of smaller sequence separation, which any fold has.
MIN_CONTACT_SEPARATION = 6
#: Residues are neighbours when their Cα lie within this distance, in Å.
NEIGHBOUR_DISTANCE = 10.0
#: A domain that ends within this many residues of a fragment's end may continue in the
#: rest of the protein.
FRAGMENT_MARGIN = 10

#: Field metadata that excludes a field from `Target.digest`.
_NOT_IN_DIGEST = {"content": False}
_ALL = slice(None)


@dataclass(frozen=True, eq=False)
class Alignment:
    """A multiple sequence alignment, restricted to the query's columns.

    Attributes
    ----------
    tokens : ndarray, shape=(depth, length), dtype=uint8
        Distinct rows as states of `core.alphabet`. The query is row 0.
    """

    tokens: UInt8[np.ndarray, "depth length"]

    @classmethod
    def from_query(cls, sequence: str) -> "Alignment":
        """Create the alignment of depth 1 whose only row is `sequence`."""
        return cls(encode_sequence(sequence)[None])

    def rows(self, sequence: str) -> list[str]:
        """Decode the rows to text.

        Parameters
        ----------
        sequence : str
            The query, which is returned as row 0 because `tokens` stores its
            non-standard residues as gaps.
        """
        alphabet = np.frombuffer(f"{AMINO_ACIDS}-".encode(), dtype=np.uint8)
        characters = alphabet[self.tokens[1:]]
        return [sequence, *(row.tobytes().decode() for row in characters)]


class Complex(NamedTuple):
    """The protein chains that were read from one structure file, in order."""

    #: The prefix of the chains' target ids.
    id: str
    #: Each chain's `Structure.chain`.
    chains: tuple[str, ...]
    #: Each chain's number of residues.
    lengths: tuple[int, ...]


class Fragment(NamedTuple):
    """The part of a long protein that an AlphaFold DB model F2, F3, ... covers."""

    #: The UniProt accession.
    accession: str
    #: The first and the last residue in the full-length protein, from 1.
    start: int
    end: int
    #: Whether the protein continues before the first or after the last residue.
    is_cut_at_start: bool
    is_cut_at_end: bool

    def __str__(self) -> str:
        return f"{self.accession}:{self.start}-{self.end}"

    def find_cut_ends(
        self, segments: Sequence[Sequence[int]], length: int
    ) -> tuple[bool, bool]:
        """Return whether the fragment's start, and whether its end, cuts a domain.

        Parameters
        ----------
        segments : sequence of (int, int)
            The domain's half-open, zero-based segments, in order.
        length : int
            The number of residues in the chain.
        """
        return (
            self.is_cut_at_start and segments[0][0] <= FRAGMENT_MARGIN,
            self.is_cut_at_end and segments[-1][1] >= length - FRAGMENT_MARGIN,
        )

    def cuts_domain(self, segments: Sequence[Sequence[int]], length: int) -> bool:
        """Return whether `find_cut_ends(segments, length)` is true for either end."""
        return any(self.find_cut_ends(segments, length))


class UnresolvedSegment(NamedTuple):
    """Consecutive residues that a structure file declares but has no atoms for."""

    #: The index of the resolved residue that follows; the chain length at the end.
    next_index: int
    sequence: str


@dataclass(frozen=True, eq=False)
class Structure:
    """The resolved residues of one chain: those that have a Cα."""

    #: The positions of `ATOMS` in Å. A missing atom is NaN.
    coordinates: Float32[np.ndarray, "length 5 3"]
    #: The author's residue numbers, with insertion codes: "-2", "52A".
    numbering: tuple[str, ...]
    #: The name that `--chain` takes, unique in its file.
    chain: str = "A"
    #: From 0 to 100. None unless this is a predicted model.
    plddt: Float32[np.ndarray, " length"] | None = None
    #: All atoms of these residues as `formats.readers.atoms.ATOM`, for domain files.
    atoms: Shaped[np.ndarray, " atoms"] | None = None
    #: The chain id in the file, which may be blank, and whether another chain has it.
    chain_id: str | None = None
    shares_chain_id: bool = False
    #: From SEQRES or `entity_poly`. None if the file declares no matching sequence.
    unresolved: tuple[UnresolvedSegment, ...] | None = None
    #: The predicted aligned error in Å against all chains of `complex`. See `get_pae`.
    pae: Float16[np.ndarray, "length complex_length"] | None = None
    #: None if only this chain was read from the file.
    complex: Complex | None = field(default=None, metadata=_NOT_IN_DIGEST)
    #: None unless the model is one of AlphaFold DB's fragments F2 and later.
    fragment: Fragment | None = None

    def get_pae(
        self, chain: str | None = None, rows: slice = _ALL, columns: slice = _ALL
    ) -> Float32[np.ndarray, "_ _"]:
        """Return the predicted aligned error between this chain and another.

        Parameters
        ----------
        chain : str, optional
            One of `complex.chains`. By default, this chain.
        rows, columns : slice, optional
            The residues of this chain and of the other. By default, all.

        Returns
        -------
        ndarray, shape=(length, other_length), dtype=float32
            The block of the predictor's matrix, in Å, with this chain's residues as
            rows. The matrix is not symmetric.

        Raises
        ------
        ValueError
            If `pae` is None.
        """
        if self.pae is None:
            raise ValueError(f"chain {self.chain} was read without a PAE file")
        if self.complex is None:
            return self.pae[rows, columns].astype(np.float32)
        index = self.complex.chains.index(self.chain if chain is None else chain)
        start = sum(self.complex.lengths[:index])
        stop = start + self.complex.lengths[index]
        return self.pae[rows, start:stop][:, columns].astype(np.float32)


def get_contact_coordinates(
    coordinates: Float32[np.ndarray, "length 5 3"],
) -> Float32[np.ndarray, "length 3"]:
    """Return the position of each residue's Cβ, or of its Cα if it has no Cβ.

    Parameters
    ----------
    coordinates : ndarray, shape=(length, 5, 3), dtype=float32
        The positions of `ATOMS`, with NaN for missing atoms.
    """
    beta = coordinates[:, ATOMS.index("CB")]
    return np.where(np.isnan(beta), coordinates[:, ATOMS.index("CA")], beta)


@dataclass(frozen=True, eq=False)
class Target:
    """One chain to predict. Every array is indexed by the residues of `sequence`."""

    id: str
    #: Upper-case one-letter codes, with X for an unknown residue.
    sequence: str
    #: The input file, for messages and provenance.
    source: str = field(default="", metadata=_NOT_IN_DIGEST)
    alignment: Alignment | None = None
    structure: Structure | None = None
    #: Symmetric contact probabilities from another predictor.
    contacts: Float32[np.ndarray, "length length"] | None = None
    #: The zero-based pairs i < j whose Cα lie within `NEIGHBOUR_DISTANCE`.
    neighbours: Integer[np.ndarray, "pairs 2"] | None = None

    @property
    def has_sequence(self) -> bool:
        """Whether any residue is known. A contact map may have no sequence."""
        return bool(self.sequence.strip("X"))

    @property
    def has_contact_evidence(self) -> bool:
        """Whether there is an alignment, a structure, contacts or neighbours."""
        inputs = (self.alignment, self.structure, self.contacts, self.neighbours)
        return any(value is not None for value in inputs)

    @property
    def sequence_md5(self) -> str:
        """The checksum that identifies the sequence in result tables."""
        return hashlib.md5(self.sequence.encode(), usedforsecurity=False).hexdigest()

    @property
    def complex_id(self) -> str:
        """The id that all chains of one structure file have in common, or ""."""
        structure = self.structure
        return structure.complex.id if structure and structure.complex else ""

    def get_full_sequence(self, start: int, stop: int) -> str | None:
        """Return `sequence[start:stop]` with the unresolved residues inside it.

        Parameters
        ----------
        start, stop : int
            A half-open, zero-based range of `sequence`.

        Returns
        -------
        str or None
            None for a structure whose file declares no matching sequence.
        """
        unresolved = self.structure.unresolved if self.structure else ()
        if unresolved is None:
            return None
        residues = list(self.sequence[start:stop])
        for next_index, sequence in reversed(unresolved):
            if start < next_index < stop:
                residues.insert(next_index - start, sequence)
        return "".join(residues)

    def digest(self) -> str:
        """Compute the hexadecimal SHA-256 of the content, which is the resume key.

        It iterates over the dataclass fields, so it includes a new field by default.
        """
        digest = hashlib.sha256()
        for chunk in _serialize_content(self):
            digest.update(len(chunk).to_bytes(8, "little"))
            digest.update(chunk)
        return digest.hexdigest()


def _serialize_content(value: object) -> Iterator[bytes]:
    """Yield the bytes of a dataclass, an array or a JSON value.

    Fields that are None or `()` are skipped, so a new optional field does not change
    the digests that result directories have stored.
    """
    if is_dataclass(value):
        for member in fields(value):
            content = getattr(value, member.name)
            is_empty = content is None or (isinstance(content, tuple) and not content)
            if not is_empty and member.metadata.get("content", True):
                yield member.name.encode()
                yield from _serialize_content(content)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape}".encode()
        yield value.tobytes()
    else:
        yield json.dumps(value).encode()
