"""Splitting the atoms of a model into named protein chains."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float32, Int, Shaped

from respre_domain.core.target import ATOMS
from respre_domain.formats.readers.atoms import (
    CoordinateModel,
    find_changes,
    get_one_letter_code,
)

#: Consecutive Cα closer than this, in Å, are joined by a peptide bond.
MAX_BONDED_DISTANCE = 4.3
#: Two Cα closer than this, in Å, are alternative conformations of one residue.
MAX_ALTERNATE_DISTANCE = 2.0
#: After TER, a chain without an id continues only if at most this many residues are
#: missing.
MAX_MISSING_RESIDUES = 50
#: Copies of the same residues whose centroids are closer than this, in Å, are frames of
#: a trajectory.
MAX_FRAME_DISPLACEMENT = 5.0
#: The longest break, in Å, that may lie inside a protein although the residue numbers
#: do not account for it. A predicted model has no missing loops, whereas an
#: experimental structure may have been renumbered across one.
MAX_PREDICTED_BREAK, MAX_EXPERIMENTAL_BREAK = 10.0, 35.0
#: Coordinates with a larger fraction of breaks among their steps are not split.
MAX_BREAK_FRACTION = 0.75
#: A break followed by a repeat of this many residues from the start of the chain begins
#: another copy of the protein.
REPEAT_LENGTH = 20
#: The step in residue numbers by which monomer predictors separate a complex's chains.
PREDICTOR_CHAIN_STEP = 201

_TERMINAL_OXYGENS = (b"OXT", b"OT2", b"OC2", b"O2")
_N, _CA, _C = map(ATOMS.index, ("N", "CA", "C"))


@dataclass(frozen=True, eq=False)
class ProteinChain:
    """A selection of the amino acids of a model, in file order."""

    model: CoordinateModel
    #: For each residue, the index in `model.atoms` of each of `ATOMS`, or -1.
    backbone: Int[np.ndarray, "length 5"]

    def __getitem__(self, residues: np.ndarray | slice) -> "ProteinChain":
        return ProteinChain(self.model, self.backbone[residues])

    def __len__(self) -> int:
        return len(self.backbone)

    @cached_property
    def alpha_indices(self) -> Int[np.ndarray, " length"]:
        """The index of each residue's Cα in `model.atoms`."""
        return self.backbone[:, _CA].copy()

    @cached_property
    def _alpha_atoms(self) -> Shaped[np.ndarray, " length"]:
        return self.model.atoms.take(self.alpha_indices)

    def get_alpha_field(self, name: str) -> Shaped[np.ndarray, "length ..."]:
        """Return the `ATOM` field called `name` for each residue's Cα."""
        return self._alpha_atoms[name]

    @property
    def id(self) -> str:
        """The chain id in the file, which may be blank or shared with another chain."""
        return self.model.chain_ids[self.backbone[0, _CA]].decode()

    @cached_property
    def positions(self) -> Float32[np.ndarray, "length 3"]:
        """The coordinates of each Cα."""
        return self.get_alpha_field("position").copy()

    @cached_property
    def step_lengths(self) -> Float32[np.ndarray, " steps"]:
        """The distance from each Cα to the next."""
        steps = self.positions[1:] - self.positions[:-1]
        return np.sqrt(np.einsum("ij,ij->i", steps, steps))

    @property
    def number_steps(self) -> Int[np.ndarray, " steps"]:
        """The difference from each residue number to the next."""
        return np.diff(self.get_alpha_field("number").astype(int))

    @cached_property
    def sequence(self) -> str:
        """One-letter codes, with X for an unknown residue."""
        names = self.get_alpha_field("residue_name").tolist()
        codes = {name: get_one_letter_code(name.decode()) or "X" for name in set(names)}
        return "".join(map(codes.__getitem__, names))

    @cached_property
    def numbering(self) -> tuple[str, ...]:
        """The author's residue numbers, with insertion codes."""
        numbers = list(map(str, self.get_alpha_field("number").tolist()))
        insertion_codes = self.get_alpha_field("insertion")
        for index in np.flatnonzero(np.strings.isalpha(insertion_codes)):
            numbers[index] += insertion_codes[index].decode()
        return tuple(numbers)


def select_amino_acids(models: Iterable[CoordinateModel]) -> Iterator[ProteinChain]:
    """Yield the amino acids of each of `models`, skipping a trajectory's later frames.

    VMD and CASP separate frames with END, which also separates concatenated files.
    """
    centroid_by_content: dict[bytes, np.ndarray] = {}
    is_trajectory = False
    for residues in filter(len, map(_select_polymer_residues, models)):
        model = residues.model
        columns = [
            model.chain_ids[residues.alpha_indices],
            *map(residues.get_alpha_field, ("residue_name", "number")),
        ]
        content = b"".join(column.tobytes() for column in columns)
        centroid = residues.positions.mean(0, dtype=float)
        if content in centroid_by_content:
            displacement = np.linalg.norm(centroid - centroid_by_content[content])
            is_trajectory |= displacement < MAX_FRAME_DISPLACEMENT or model.number > 1
            if is_trajectory:
                continue
        centroid_by_content[content] = centroid
        yield residues


def _find_backbone_atoms(model: CoordinateModel) -> Int[np.ndarray, "residues 5"]:
    """Return the first index of each backbone atom, for the residues that have a Cα."""
    residues = model.atoms["residue"].copy()
    names = model.atoms["name"].view(np.uint64).copy()  # integers compare faster
    backbone = np.full((residues.max(initial=0) + 1, len(ATOMS)), -1)
    for column, name in enumerate(ATOMS):
        indices = np.flatnonzero(names == np.array(name, "S8").view(np.uint64))
        first_indices = indices[find_changes(residues[indices])]
        backbone[residues[first_indices], column] = first_indices
    return backbone[backbone[:, _CA] >= 0]


def _spread_to_residues(
    step_mask: Bool[np.ndarray, " steps"],
) -> Bool[np.ndarray, " residues"]:
    """Mark the residues at either end of each step in `step_mask`."""
    return np.append(step_mask, False) | np.append(False, step_mask)


def _select_polymer_residues(model: CoordinateModel) -> ProteinChain:
    """Select each amino acid's first conformation, without ligands and ions."""
    residues = ProteinChain(model, _find_backbone_atoms(model))
    names = residues.get_alpha_field("residue_name")
    unknown_names = [
        name for name in set(names.tolist()) if not get_one_letter_code(name.decode())
    ]
    if unknown_names:
        has_backbone = (residues.backbone[:, [_N, _C]] >= 0).all(1)
        residues = residues[has_backbone | ~np.isin(names, unknown_names)]
    if len(residues) < 2:
        return residues[~residues.get_alpha_field("hetero")]

    lengths = residues.step_lengths
    if lengths.min() >= MAX_ALTERNATE_DISTANCE and lengths.max() < MAX_BONDED_DISTANCE:
        return residues
    is_new_number = find_changes(residues.get_alpha_field("number"))
    is_new_number |= find_changes(residues.get_alpha_field("insertion"))
    is_alternate = ~is_new_number & np.append(False, lengths < MAX_ALTERNATE_DISTANCE)
    residues = residues[~is_alternate]

    parts = model.parts[residues.alpha_indices]
    is_bonded = _spread_to_residues(residues.step_lengths < MAX_BONDED_DISTANCE)
    shares_part = _spread_to_residues(parts[1:] == parts[:-1])
    return residues[is_bonded | (shares_part & ~residues.get_alpha_field("hetero"))]


def split_into_chains(residues: ProteinChain) -> list[tuple[str, ProteinChain]]:
    """Split a model where its chain ids, records or residue numbers show a new chain.

    Parameters
    ----------
    residues : ProteinChain
        All amino acids of one model.

    Returns
    -------
    list of (str, ProteinChain)
        The chains in file order, each with its chain id, or else its segment id.
    """
    ids = residues.model.chain_ids[residues.alpha_indices]
    names = np.where(ids == b"", residues.get_alpha_field("segment"), ids)
    distinct_names = dict.fromkeys(names[find_changes(names)].tolist())
    chains = []
    for name in distinct_names:
        group = residues[names == name] if len(distinct_names) > 1 else residues
        chains += [
            (name.decode(), chain) for chain in _split_at_chain_ends(group, bool(name))
        ]
    return sorted(chains, key=lambda item: item[1].backbone[0, _CA])


def _find_explicit_ends(chain: ProteinChain) -> Bool[np.ndarray, " steps"]:
    """Mark the residues that precede a new part or have a terminal oxygen."""
    indices = chain.alpha_indices
    atoms = chain.model.atoms[indices[0] : indices[-1]]
    terminal_residues = atoms["residue"][np.isin(atoms["name"], _TERMINAL_OXYGENS)]
    has_oxygen = np.isin(chain.get_alpha_field("residue")[:-1], terminal_residues)
    return find_changes(chain.model.parts[indices])[1:] | has_oxygen


def _split_at_chain_ends(group: ProteinChain, has_id: bool) -> Iterator[ProteinChain]:
    """Split residues that have one chain id, as simulation packages write them.

    A new chain starts at a backbone break if its residue numbers are already used, or
    if the file marks an end there and no missing loop accounts for the break.
    """
    if not (is_break := group.step_lengths >= MAX_BONDED_DISTANCE).any():
        yield group
        return
    steps = group.number_steps
    may_be_loop = (steps > 0) & (group.step_lengths < MAX_BONDED_DISTANCE * steps)
    if has_id:
        may_be_loop |= steps < 0  # a fusion, whose numbers do not measure the gap
    else:
        may_be_loop &= steps <= MAX_MISSING_RESIDUES + 1
    is_explicit_end = _find_explicit_ends(group)
    cuts = (np.flatnonzero(is_break & (is_explicit_end | (steps < 0))) + 1).tolist()

    start, used_numbers = 0, set(group.numbering[: min(cuts, default=0)])
    for cut, next_cut in pairwise([*cuts, len(group)]):
        numbers = group.numbering[cut:next_cut]
        is_end = is_explicit_end[cut - 1] and not may_be_loop[cut - 1]
        if is_end or not used_numbers.isdisjoint(numbers):
            yield group[start:cut]
            start, used_numbers = cut, set()
        used_numbers.update(numbers)
    yield group[start:]


def split_merged_proteins(
    chain: ProteinChain, is_predicted: bool
) -> list[ProteinChain]:
    """Split proteins that were given one chain id, with no record between them.

    Parameters
    ----------
    chain : ProteinChain
        One result of `split_into_chains`.
    is_predicted : bool
        Whether the file is a predicted model, which has no missing loops.

    Returns
    -------
    list of ProteinChain
        The proteins in order. This is `[chain]` if loops account for every break.
    """
    lengths = chain.step_lengths
    if not (is_break := lengths >= MAX_BONDED_DISTANCE).any():
        return [chain]
    if len(chain.model.header.sequences.get(chain.id, "")) > len(chain):
        return [chain]  # the header declares unresolved residues
    if is_break.mean() > MAX_BREAK_FRACTION:
        return [chain]  # not a backbone, so validation refuses it as a whole
    steps = chain.number_steps
    # Several short breaks show that residues were deleted and the rest renumbered.
    short_break_count = (
        is_break & (steps == 1) & (lengths <= MAX_PREDICTED_BREAK)
    ).sum()
    is_complete = is_predicted and short_break_count < 2
    max_break = MAX_PREDICTED_BREAK if is_complete else MAX_EXPERIMENTAL_BREAK
    is_end = (steps > 0) & (
        lengths > np.maximum(MAX_BONDED_DISTANCE * steps, max_break)
    )
    if is_predicted:
        is_end |= steps == PREDICTOR_CHAIN_STEP
    # Placeholder coordinates are removed later, and are not chain ends.
    is_placeholder = find_placeholders(chain)
    is_break &= ~(is_placeholder[:-1] | is_placeholder[1:])

    starts = [0]
    for cut in (np.flatnonzero(is_break) + 1).tolist():
        if is_end[cut - 1] or _starts_copy(chain.sequence, starts[-1], cut):
            starts.append(cut)
    return [chain[start:stop] for start, stop in pairwise([*starts, len(chain)])]


def _starts_copy(sequence: str, start: int, cut: int) -> bool:
    """Return whether the residues from `cut` repeat those from `start`.

    Either copy may lack up to `REPEAT_LENGTH` leading residues that the other has.
    """
    first, second = sequence[start:cut], sequence[cut : cut + 2 * REPEAT_LENGTH]
    first = first[: 2 * REPEAT_LENGTH]
    return any(
        len(set(query := left[:REPEAT_LENGTH])) > REPEAT_LENGTH // 3
        and len(query) == REPEAT_LENGTH
        and query in right
        for left, right in ((first, second), (second, first))
    )


def find_placeholders(chain: ProteinChain) -> Bool[np.ndarray, " length"]:
    """Mark the residues of `chain` at the origin or 9999, which were not built."""
    positions = chain.positions
    return (positions == 0).all(1) | (np.abs(positions) >= 9999).all(1)


def assign_unique_names(
    chains: Iterable[tuple[str, ProteinChain]],
) -> dict[str, ProteinChain]:
    """Index (name, chain) pairs by name. A repeated name gets the suffix `#2`, `#3`…"""
    chain_by_name = {}
    counts: Counter[str] = Counter()
    for name, chain in chains:
        counts[name] += 1
        chain_by_name[name if counts[name] == 1 else f"{name}#{counts[name]}"] = chain
    return chain_by_name
