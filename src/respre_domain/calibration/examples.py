"""Computing a method's inputs for labelled chains, in batches and with a disk cache."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import metadata
from itertools import batched, cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs
import torch

from respre_domain.core.domains import Domains
from respre_domain.core.errors import InputError
from respre_domain.core.files import write_atomically
from respre_domain.core.options import Column, Method, Scheme
from respre_domain.core.target import MIN_CONTACT_SEPARATION, Alignment, Target
from respre_domain.features.devices import describe_arithmetic
from respre_domain.features.geometry import compute_native_contacts
from respre_domain.features.thread_pool import map_in_thread_pool
from respre_domain.formats.manifest import ManifestRow
from respre_domain.homology.hits import Hit
from respre_domain.inference import TargetPredictor
from respre_domain.inference.chain_features import (
    ChainFeatures,
    run_contact_network,
    run_domain_network,
    run_structure_network,
)
from respre_domain.inference.model_selection import compute_digest
from respre_domain.inference.registry import METHODS
from respre_domain.inference.roles import DOMAIN, STRUCTURE
from respre_domain.methods.result import MethodResult
from respre_domain.networks.domain_model import DomainMaps

logger = logging.getLogger(__name__)

#: The chains per call of a network. An interrupted run loses at most this many.
BATCH_SIZE = 64
#: The pairs per residue that thinned copies of contact maps keep, in rotation.
THINNED_DENSITIES = (0.1, 0.25, 0.5, 0.75)

#: Returns the column that a row is predicted from, or None to skip the row.
ColumnSelector = Callable[[ManifestRow], Column | None]


class CalibrationExample(NamedTuple):
    """A chain's true domains, and a method's input for it."""

    truth: Domains
    #: An instance of the method's `MethodSpec.input_type`, with tensors on the CPU.
    method_input: Any
    cluster: str
    scheme: str
    #: Whether the chain is a full-length protein rather than a construct.
    whole: bool = False


class ExampleBuilder:
    """Builds examples with a `predictor`'s networks and template library.

    The outputs of ESM-2's networks and the template hits are cached on disk.
    """

    def __init__(self, predictor: TargetPredictor) -> None:
        self.predictor = predictor
        self._cache = platformdirs.user_cache_path("respre-domain") / "calibration"
        arithmetic = describe_arithmetic(predictor.device)
        self._cache_namespace = metadata.version("respre-domain"), arithmetic

    def get_roles(self, method: Method, column: Column) -> tuple[str, ...]:
        """Return the roles of the networks that `method` runs on a row's `column`.

        `Column.STRUCTURE` stands for its contact map, and `NEIGHBOURS` for geometry.
        """
        sequence = "A"
        alignment = Alignment.from_query(sequence) if column is Column.MSA else None
        contacts = np.zeros((1, 1), np.float32) if column is Column.STRUCTURE else None
        neighbours = np.zeros((0, 2), int) if column is Column.NEIGHBOURS else None
        target = Target(
            "", sequence, alignment=alignment, contacts=contacts, neighbours=neighbours
        )
        return self.predictor.prepare_chain(target, method=method).plan.roles

    def build_examples(
        self,
        rows: Iterable[ManifestRow],
        method: Method,
        scheme: Scheme,
        get_column: ColumnSelector = lambda row: Column.SEQUENCE,
        search: bool = False,
        as_contact_map: bool = False,
    ) -> list[CalibrationExample]:
        """Compute a method's input for each labelled row.

        Parameters
        ----------
        rows : iterable of ManifestRow
            Rows with a chopping. One that `predict` would refuse is skipped, with a
            warning.
        method : Method
            The method whose input is computed.
        scheme : Scheme
            The definition of a domain to predict.
        get_column : callable
            Returns the column to read a row from. By default, the sequence.
        search : bool
            Whether to search the template library, without each chain's own family.
        as_contact_map : bool
            Whether to replace each structure by its contact map.

        Returns
        -------
        list of CalibrationExample
            In the order of `rows`.
        """
        labelled_chains = self.iterate_chains(
            rows, method, scheme, get_column, search, as_contact_map
        )
        return [
            CalibrationExample(
                truth,
                chain.build_method_input(),
                row.cluster,
                row.scheme,
                bool(row.whole),
            )
            for row, chain, truth in labelled_chains
        ]

    def iterate_chains(
        self,
        rows: Iterable[ManifestRow],
        method: Method,
        scheme: Scheme,
        get_column: ColumnSelector = lambda row: Column.SEQUENCE,
        search: bool = False,
        as_contact_map: bool = False,
    ) -> Iterator[tuple[ManifestRow, ChainFeatures, Domains]]:
        """Yield each row with its features and true domains, as `build_examples`."""
        for batch_rows in batched(rows, BATCH_SIZE):  # noqa: B911
            batch = []
            for row in batch_rows:
                try:
                    target, truth = _read_row(row, get_column(row) or Column.SEQUENCE)
                    if as_contact_map:
                        target = _convert_to_contact_map(target)
                    chain = self.predictor.prepare_chain(
                        target, method=method, scheme=scheme
                    )
                except InputError as error:
                    logger.warning("Left out %s: %s", row.id, error)
                    continue
                chain.force_conditioning, chain.hits = True, []
                batch.append((row, chain, truth))
            self._run_networks([chain for _, chain, _ in batch])
            if search and batch:
                self._search_templates(batch)
            yield from batch

    def _run_networks(self, chains: Sequence[ChainFeatures]) -> None:
        self._load_or_compute(
            [chain for chain in chains if chain.plan.contact_role],
            run_contact_network,
            "contacts",
            lambda chain: ([chain.plan.contact_role], chain.target.digest()),
        )
        self._load_or_compute(
            [chain for chain in chains if chain.needs_conditioned_pass()],
            run_domain_network,
            "conditioned",
            lambda chain: (chain.plan.roles, chain.target.digest()),
        )
        self._load_or_compute(
            [chain for chain in chains if DOMAIN in chain.plan.roles],
            run_domain_network,
            "maps",
            lambda chain: ([DOMAIN], chain.target.sequence),
        )
        if with_graph := [chain for chain in chains if STRUCTURE in chain.plan.roles]:
            run_structure_network(with_graph)

    def _load_or_compute(
        self,
        chains: Sequence[ChainFeatures],
        run_network: Callable[[Sequence[ChainFeatures]], None],
        feature: str,
        get_key: Callable[[ChainFeatures], tuple[Any, str]],
    ) -> None:
        """Set `feature` on each chain from the cache, after filling what it lacks.

        `get_key` returns the roles of the networks and the input that determine it.
        """
        paths = [
            self._get_cache_path(
                feature, self.predictor.models.get_digests(roles), data
            )
            for roles, data in map(get_key, chains)
        ]
        missing = {p: c for p, c in zip(paths, chains, strict=True) if not p.exists()}
        if pending := [c for c in missing.values() if feature not in vars(c)]:
            run_network(pending)
        for path, chain in missing.items():
            _save_to_cache(getattr(chain, feature), path)
        for path, chain in zip(paths, chains, strict=True):
            setattr(chain, feature, _load_from_cache(path))

    def _search_templates(
        self, batch: Sequence[tuple[ManifestRow, ChainFeatures, Domains]]
    ) -> None:
        """Set each chain's hits, without the chain itself and its family."""
        search = self.predictor.search
        assert search is not None
        weights = self.predictor.models.get_language_model_digest(search.esm)

        def find_hits(query: tuple[ManifestRow, ChainFeatures, Domains]) -> list[Hit]:
            row, chain, _ = query
            key = chain.target.sequence, row.cluster
            path = self._get_cache_path("hits", search.digest, weights, *key)
            if not path.exists():
                _save_to_cache(search(*key), path)
            hits = _load_from_cache(path)
            return [hit for hit in hits if hit.template.sequence != row.sequence]

        # The first query loads the library, which the threads then share.
        found = [find_hits(batch[0]), *map_in_thread_pool(find_hits, batch[1:])]
        for (_, chain, _), hits in zip(batch, found, strict=True):
            chain.hits = hits

    def _get_cache_path(self, *key: object) -> Path:
        return self._cache / f"{compute_digest([self._cache_namespace, key])}.pt"


def _save_to_cache(value: Any, path: Path) -> None:
    # A copy, since a view would be saved with all of its batch.
    with write_atomically(path) as temporary_path:
        torch.save(_clone_tensors(value), temporary_path)


def _clone_tensors(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.clone()
    if isinstance(value, DomainMaps):
        return DomainMaps(*map(_clone_tensors, vars(value).values()))
    if isinstance(value, tuple):
        return type(value)(*map(_clone_tensors, value))
    return value


def _load_from_cache(path: Path) -> Any:
    # A pickle that only this module writes, in the user's own cache directory.
    return torch.load(path, "cpu", weights_only=False)


def _read_row(row: ManifestRow, column: Column) -> tuple[Target, Domains]:
    """Return the target that `predict` reads from a row, and its true domains."""
    assert row.domains is not None
    if column is not Column.STRUCTURE:
        return row.read_target(column), row.domains
    chain = row.read_chain()
    target = Target(row.id, chain.observed, structure=chain.structure)
    return target, chain.map_domains(row.domains)


def _convert_to_contact_map(target: Target) -> Target:
    assert target.structure is not None
    contacts = compute_native_contacts(target.structure.coordinates).numpy()
    return Target(target.id, target.sequence, contacts=contacts)


def predict_examples(
    method: Method, examples: Sequence[CalibrationExample], settings: Any
) -> list[MethodResult]:
    """Return the result of `method` with these `settings` for each of `examples`."""
    inputs = [example.method_input for example in examples]
    return METHODS[method].predict_all(inputs, settings)


def thin_contact_maps(
    examples: Sequence[CalibrationExample],
) -> list[CalibrationExample]:
    """Make sparse copies of `fupred` examples, like users' incomplete contact lists.

    Parameters
    ----------
    examples : sequence of CalibrationExample
        Chains with their full contact maps.

    Returns
    -------
    list of CalibrationExample
        Every third chain, with only its top pairs. Ties are broken at random.
    """
    generator, thinned = torch.Generator().manual_seed(0), []
    for example, density in zip(examples[::3], cycle(THINNED_DENSITIES)):
        contacts = example.method_input.contacts
        upper = contacts.probabilities.triu(MIN_CONTACT_SEPARATION)
        ranks = upper + 1e-3 * torch.rand(upper.shape, generator=generator)
        kept = ranks.flatten().topk(round(density * len(upper))).indices
        upper = torch.zeros_like(upper).put_(kept, upper.take(kept))
        contacts = contacts._replace(probabilities=upper + upper.T)
        method_input = example.method_input._replace(contacts=contacts)
        thinned.append(example._replace(method_input=method_input))
    return thinned
