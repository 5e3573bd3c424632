"""Annotate domains with the families of a HMMER profile library, such as Pfam."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyhmmer
from jaxtyping import Int
from pyhmmer import plan7

from respre_domain.core.domains import Domains
from respre_domain.core.errors import InputError
from respre_domain.core.resources import get_usable_core_count
from respre_domain.features.weights import FileSignature, get_file_digest
from respre_domain.formats.text import open_file, prefix_errors, read_lines
from respre_domain.homology.hmmer import AMINO, digitize_sequence, get_aligned_pairs

logger = logging.getLogger(__name__)

#: The bit score threshold of a profile without a gathering threshold. Unlike an
#: E-value, it does not depend on the size of the library or of the run.
DEFAULT_GATHERING_BITS = 27.0
#: Two residue sets overlap if they have this fraction of the smaller set in common.
MIN_OVERLAP_FRACTION = 0.5


class FamilyMatch(NamedTuple):
    """An alignment of a family's profile to a chain."""

    family: str
    bits: float
    e_value: float
    #: The indices of the residues in match states, which excludes inserted domains.
    residues: Int[np.ndarray, " _"]


class ClanTable(NamedTuple):
    """The clan and nesting annotations of a Pfam release."""

    clan_by_family: dict[str, str]
    #: Pairs of families of which one may be inserted in the other.
    nested_pairs: set[frozenset[str]]

    def is_competing(self, first: FamilyMatch, second: FamilyMatch) -> bool:
        """Return whether PfamScan keeps only one of the matches `first` and `second`.

        It does if their families are in one clan, are not annotated as nested, and
        their aligned ranges have a residue in common.
        """
        clan = self.clan_by_family.get(first.family)
        return (
            clan is not None
            and clan == self.clan_by_family.get(second.family)
            and frozenset((first.family, second.family)) not in self.nested_pairs
            and first.residues[0] <= second.residues[-1]
            and second.residues[0] <= first.residues[-1]
        )


class FamilyLibrary:
    """A file of protein profiles, which is read on first use.

    Parameters
    ----------
    path : Path
        A HMMER library, text or binary, compressed or not. For `Pfam-A.hmm`, clans are
        read from `Pfam-A.hmm.dat` or `Pfam-A.hmm.dat.gz` in the same directory.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with prefix_errors(path):
            signature = FileSignature.from_path(path)
            if not path.is_file():
                raise InputError("is a directory or a pipe; --families takes a file")
        #: The SHA-256 of the library, combined with that of its clan file if any.
        self.digest = get_file_digest(signature)
        name = path.name.removesuffix(".gz")
        clan_paths = (path.with_name(name + suffix) for suffix in (".dat", ".dat.gz"))
        self.clan_path = next(filter(Path.is_file, clan_paths), None)
        if self.clan_path is not None:
            with prefix_errors(self.clan_path):
                digests = self.digest + get_file_digest(
                    FileSignature.from_path(self.clan_path)
                )
            self.digest = hashlib.sha256(digests.encode()).hexdigest()

    @cached_property
    def _clans(self) -> ClanTable | None:
        return None if self.clan_path is None else read_clan_table(self.clan_path)

    @cached_property
    def _profiles(self) -> plan7.OptimizedProfileBlock:
        profiles = plan7.OptimizedProfileBlock(AMINO)
        background = plan7.Background(AMINO)
        missing_threshold_count = 0
        with prefix_errors(self.path):
            for hmm in _read_profiles(self.path):
                if not hmm.cutoffs.gathering_available():
                    hmm.cutoffs.gathering = (DEFAULT_GATHERING_BITS,) * 2
                    missing_threshold_count += 1
                profiles.append(hmm.to_profile(background).to_optimized())
            if not profiles:
                raise InputError("holds no profiles")
        if missing_threshold_count:
            logger.warning(
                "%s: %d of %d profiles have no gathering threshold, and need %g bits",
                self.path.name,
                missing_threshold_count,
                len(profiles),
                DEFAULT_GATHERING_BITS,
            )
        return profiles

    def load(self) -> int:
        """Read the profiles if they are not yet loaded, and return their count."""
        return len(self._profiles)

    def search(
        self, sequences: Sequence[str], thread_count: int = 1
    ) -> list[list[FamilyMatch]]:
        """Search whole chains as `hmmscan --cut_ga` does, and resolve overlaps.

        Parameters
        ----------
        sequences : sequence of str
            The chains.
        thread_count : int
            The maximum number of threads. It is capped at the usable core count.

        Returns
        -------
        list of list of FamilyMatch
            For each chain, the matches that pass their profile's gathering threshold
            and that `resolve_overlaps` keeps.

        Raises
        ------
        InputError
            If the file is not a library of protein profiles.
        """
        results = pyhmmer.hmmscan(
            [digitize_sequence("query", sequence) for sequence in sequences],
            self._profiles,
            cpus=min(thread_count, get_usable_core_count()),
            bit_cutoffs="gathering",
        )
        return [resolve_overlaps(_list_matches(hits), self._clans) for hits in results]


def _list_matches(hits: plan7.TopHits) -> list[FamilyMatch]:
    return [
        FamilyMatch(
            family=hit.name,
            bits=domain.score,
            e_value=domain.i_evalue,
            residues=get_aligned_pairs(domain.alignment)[:, 1],
        )
        for hit in hits.included
        for domain in hit.domains.included
    ]


def _read_profiles(path: Path) -> Iterator[plan7.HMM]:
    # With a file name, HMMER would read a pressed copy beside it, which may be stale.
    with open_file(path, "rb") as stream:
        try:
            with plan7.HMMFile(stream) as file:  # type: ignore[call-overload]
                for hmm in file:
                    if hmm.alphabet != AMINO:
                        raise InputError(f"{hmm.name} is not a protein profile")
                    yield hmm
        except InputError:
            raise
        except (ValueError, EOFError) as error:
            raise InputError(f"is not a complete HMMER library: {error}") from error


def read_clan_table(path: Path) -> ClanTable:
    """Read the `ID`, `CL` and `NE` annotations of a file like `Pfam-A.hmm.dat`.

    Parameters
    ----------
    path : Path
        Stockholm `#=GF` records, compressed or not.
    """
    table, family = ClanTable({}, set()), None
    with prefix_errors(path):
        for line in read_lines(path):
            match line.split():
                case ["#=GF", "ID", name]:
                    family = name
                case ["#=GF", "CL", clan] if family:
                    table.clan_by_family[family] = clan
                case ["#=GF", "NE", nested_family] if family:
                    table.nested_pairs.add(frozenset((family, nested_family)))
        if family is None:
            raise InputError("has no '#=GF ID' line, so it is not a Pfam .dat file")
    return table


def resolve_overlaps(
    matches: Sequence[FamilyMatch], clans: ClanTable | None
) -> list[FamilyMatch]:
    """Drop each match that overlaps a better one.

    Parameters
    ----------
    matches : sequence of FamilyMatch
        One chain's matches, in any order.
    clans : ClanTable or None
        With a table, matches compete within a clan by E-value, as in PfamScan. Without
        one, any two that have half of the shorter in common compete by bit score.
    """
    ranked = sorted(matches, key=lambda match: (-match.bits, match.family))
    if clans is not None:
        ranked.sort(key=lambda match: match.e_value)

    def is_competing(first: FamilyMatch, second: FamilyMatch) -> bool:
        if clans is None:
            return _is_overlapping(first.residues, second.residues)
        return clans.is_competing(first, second)

    kept: list[FamilyMatch] = []
    for match in ranked:
        if not any(is_competing(match, better) for better in kept):
            kept.append(match)
    return kept


def assign_families(
    domains: Domains, matches: Sequence[FamilyMatch]
) -> tuple[tuple[str, ...], ...]:
    """Assign each match to the domains that hold half of it, or that it half covers.

    Parameters
    ----------
    domains : Domains
        A chain's domains.
    matches : sequence of FamilyMatch
        The chain's matches from `FamilyLibrary.search`, in any order.

    Returns
    -------
    tuple of tuple of str
        For each domain, its distinct families in sequence order.
    """
    matches = sorted(matches, key=lambda match: match.residues[0])
    labels, families = domains.labels(), []
    for label in range(len(domains)):
        residues = np.flatnonzero(labels == label)
        names = (
            match.family
            for match in matches
            if _is_overlapping(match.residues, residues)
        )
        families.append(tuple(dict.fromkeys(names)))
    return tuple(families)


def _is_overlapping(
    first: Int[np.ndarray, " _"], second: Int[np.ndarray, " _"]
) -> bool:
    common_count = len(np.intersect1d(first, second, assume_unique=True))
    return common_count >= MIN_OVERLAP_FRACTION * min(len(first), len(second))
