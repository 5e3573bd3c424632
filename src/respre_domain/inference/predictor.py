"""`TargetPredictor`: plans each target, and runs its networks and its method."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from operator import methodcaller
from typing import Any

import torch

from respre_domain.core.errors import InputError, RespreDomainError, SearchError
from respre_domain.core.options import Options
from respre_domain.core.prediction import UNCALIBRATED
from respre_domain.core.target import Alignment, Target
from respre_domain.features.devices import resolve_device
from respre_domain.formats.readers.contacts import check_contact_length
from respre_domain.homology.msa_source import create_alignment_source
from respre_domain.inference.chain_features import (
    NETWORK_RUNNERS,
    ChainFeatures,
    TemplateSearch,
)
from respre_domain.inference.chain_prediction import predict_chains
from respre_domain.inference.model_selection import ModelSelection
from respre_domain.inference.prediction import Prediction
from respre_domain.inference.provenance import (
    build_run_provenance,
    compute_model_digest,
)
from respre_domain.inference.registry import InferencePlan, check_options, make_plan
from respre_domain.inference.tag_removal import TagRemover
from respre_domain.methods.plddt import get_plddt
from respre_domain.networks.batching import is_out_of_memory

logger = logging.getLogger(__name__)

#: A target's prediction, or the error that prevented it.
Outcome = Prediction | RespreDomainError
#: Processes a batch of chains. The last step returns their predictions.
_Step = Callable[[Sequence[ChainFeatures]], list[Prediction] | None]


class TargetPredictor:
    """Predicts targets. Networks and libraries are loaded on first use, and kept.

    Parameters
    ----------
    options : Options
        The method, models, device and databases.
    keep_contacts : bool
        If False, contact maps are not copied from their device to
        `Prediction.contacts`, unless `options.contacts` asks for them.
    """

    def __init__(self, options: Options, keep_contacts: bool = True) -> None:
        self.options, self.keep_contacts = options, keep_contacts
        self.device = resolve_device(options.device)
        self.models = ModelSelection(options, self.device)
        check_options(options)
        self.search = None
        if options.library is not None:
            self.search = TemplateSearch(options.library, options, self.device)
        self.alignments = create_alignment_source(options.database, options.msa_server)
        self.families = None
        if options.families is not None:
            from respre_domain.homology.families import FamilyLibrary

            self.families = FamilyLibrary(options.families)
        self._user_roles = frozenset(self.models.user_networks)
        self._digests: dict[InferencePlan, str] = {}
        self._logged_warnings: set[str] = set()

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """What determines a result, besides its target and its model digest."""
        database = self.alignments.name if self.alignments else None
        families = self.families.digest if self.families else None
        return build_run_provenance(
            self.options, self.models, self.search, database, families
        )

    def get_model_digest(self, target: Target) -> str:
        """Return `Prediction.model` for `target`, or "" if it would be refused."""
        if self.alignments and not target.has_contact_evidence:
            target = replace(target, alignment=Alignment.from_query(target.sequence))
        try:
            plan = make_plan(target, self.options, self._user_roles)
            return self._get_plan_digest(plan)
        except InputError:
            return ""

    def _get_plan_digest(self, plan: InferencePlan) -> str:
        if plan not in self._digests:
            self._digests[plan] = compute_model_digest(plan, self.models, self.search)
        return self._digests[plan]

    def prepare_chain(self, target: Target, **overrides: Any) -> ChainFeatures:
        """Plan a target, after searching for its alignment if there is a database.

        Parameters
        ----------
        target : Target
            The chain and its input data.
        **overrides
            Fields of `Options`, such as `method`, to replace in planning.

        Returns
        -------
        ChainFeatures
            With no feature computed yet.
        """
        if self.alignments and not target.has_contact_evidence:
            check_contact_length(len(target.sequence))
            target = replace(target, alignment=self.alignments(target.sequence))
        options = replace(self.options, **overrides) if overrides else self.options
        plan = make_plan(target, options, self._user_roles)
        return ChainFeatures(target, plan, self.models, self.search)

    def __call__(self, targets: Sequence[Target]) -> list[Outcome]:
        """Return the outcome of each of `targets`. An error common to all is raised."""
        return self.run_networks(targets)()

    @torch.inference_mode()
    def run_networks(self, targets: Sequence[Target]) -> Callable[[], list[Outcome]]:
        """Run the networks on a batch, and defer the decoding.

        Parameters
        ----------
        targets : sequence of Target
            The batch.

        Returns
        -------
        callable
            Decodes the batch and returns each target's outcome. Another thread may
            call it while this one runs the networks on the next batch.
        """
        batch = _Batch(targets)
        for index, remover in enumerate(batch.tag_removers):
            try:
                with batch.measure_time([index]):
                    chain = self.prepare_chain(remover.remove_tags())
                    self.models.check_is_used(chain.plan)
                    batch.chains[index] = chain
            except (InputError, SearchError) as error:
                batch.record_error(index, error)

        for role, run_network in NETWORK_RUNNERS.items():
            for indices in batch.group_chains(methodcaller("runs_network", role)):
                self._run_step(batch, indices, run_network)
        return partial(self._decode_batch, batch)

    @torch.inference_mode()
    def _decode_batch(self, batch: "_Batch") -> list[Outcome]:
        def predict(chains: Sequence[ChainFeatures]) -> list[Prediction]:
            digest = self._get_plan_digest(chains[0].plan)
            keep_contacts = self.keep_contacts or self.options.contacts
            return predict_chains(chains, digest, self.options.min_plddt, keep_contacts)

        for indices in batch.group_chains(lambda chain: chain.plan):
            self._run_step(batch, indices, predict)
        # The contact maps may be on the GPU.
        batch.chains.clear()
        for index, outcome in batch.outcomes.items():
            if isinstance(outcome, Prediction):
                batch.outcomes[index] = batch.tag_removers[index].restore_tags(outcome)
                self._log_warnings(outcome)
        self._assign_families(batch)
        return batch.collect_outcomes()

    def _run_step(self, batch: "_Batch", indices: Sequence[int], step: _Step) -> None:
        """Run `step` on the chains at `indices`, so that no chain fails another.

        A failed batch is bisected. A single chain that is out of GPU memory moves to
        the CPU, and any other failure of one chain becomes its outcome.
        """
        chains = [batch.chains[index] for index in indices]
        failure: RespreDomainError | None = None
        try:
            with batch.measure_time(indices):
                predictions = step(chains)
        except (InputError, SearchError) as error:
            failure = error
        except (RuntimeError, MemoryError) as error:
            if not _is_memory_error(error):
                raise
        else:
            batch.outcomes.update(zip(indices, predictions or (), strict=False))
            return

        # Outside the handler, whose traceback references the failed tensors.
        if len(indices) > 1:
            middle = len(indices) // 2
            self._run_step(batch, indices[:middle], step)
            self._run_step(batch, indices[middle:], step)
            return
        (index,), (chain,) = indices, chains
        length = len(chain.target.sequence)
        if failure is None and chain.models.device.type != "cpu":
            logger.warning(
                "%s: %d residues do not fit in the memory of %s; running it on the CPU",
                *(chain.target.id, length, chain.models.device),
            )
            chain.move_to_cpu(self._cpu_models)
            self._run_step(batch, indices, step)
            return
        message = f"not enough memory for {length} residues with {chain.plan.method}"
        batch.record_error(index, failure or InputError(message))

    @cached_property
    def _cpu_models(self) -> ModelSelection:
        return ModelSelection(self.options, torch.device("cpu"))

    def _assign_families(self, batch: "_Batch") -> None:
        """Set `domain_families` on each prediction that has a sequence and a domain."""
        if self.families is None:
            return
        from respre_domain.homology.families import assign_families

        predictions = {
            index: outcome
            for index, outcome in batch.outcomes.items()
            if isinstance(outcome, Prediction)
            and outcome.domains
            and outcome.target.has_sequence
        }
        sequences = [prediction.target.sequence for prediction in predictions.values()]
        self.families.load()
        with batch.measure_time(list(predictions)):
            matches = self.families.search(sequences, torch.get_num_threads())
        for index, chain_matches in zip(predictions, matches, strict=True):
            names = assign_families(predictions[index].domains, chain_matches)
            batch.outcomes[index] = replace(predictions[index], domain_families=names)

    def _warn_once(self, message: str, *values: object) -> None:
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            logger.warning(message, *values)

    def _log_warnings(self, prediction: Prediction) -> None:
        if self.options.min_plddt and get_plddt(prediction.target) is None:
            self._warn_once(
                "--min-plddt does nothing to a chain without pLDDT, such as %s "
                "(--plddt takes a structure's B-factors for it)",
                prediction.target.id,
            )
        if UNCALIBRATED in prediction.flags:
            self._warn_once(
                "No confidence is reported: %s has not been calibrated for these "
                "networks, input and options. To calibrate a model on chains with "
                "known domains, run: respre-domain calibrate %s valid.tsv",
                prediction.method,
                next(iter(self.options.checkpoints), "MODEL"),
            )


def _is_memory_error(error: BaseException) -> bool:
    """Return whether `error` is a failed allocation, on a GPU or on the CPU."""
    is_cpu_error = isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error)
    return is_cpu_error or is_out_of_memory(error)


class _Batch:
    """The outcomes of a batch of targets, and the time spent on each."""

    def __init__(self, targets: Sequence[Target]) -> None:
        self.targets = targets
        self.tag_removers = [TagRemover(target) for target in targets]
        #: The targets that are being processed, by index.
        self.chains: dict[int, ChainFeatures] = {}
        self.outcomes: dict[int, Outcome] = {}
        self._seconds: dict[int, float] = defaultdict(float)

    def record_error(self, index: int, error: RespreDomainError) -> None:
        """Make `error` the outcome of target `index`, which is processed no further."""
        target = self.targets[index]
        subject = f"{target.source}: {target.id}" if target.source else target.id
        self.outcomes[index] = type(error)(f"{subject}: {error}")
        self.chains.pop(index, None)

    def group_chains(
        self, get_key: Callable[[ChainFeatures], Hashable]
    ) -> list[list[int]]:
        """Group the chains' indices by device and `get_key`. A false key skips one."""
        groups = defaultdict(list)
        for index, chain in self.chains.items():
            if key := get_key(chain):
                groups[chain.models.device, key].append(index)
        return list(groups.values())

    @contextmanager
    def measure_time(self, indices: Sequence[int]) -> Iterator[None]:
        """Time the block, and divide the time among `indices` by sequence length."""
        start = time.perf_counter()
        yield
        elapsed = time.perf_counter() - start
        lengths = {index: len(self.targets[index].sequence) for index in indices}
        seconds_per_residue = elapsed / max(sum(lengths.values()), 1)
        for index, length in lengths.items():
            self._seconds[index] += seconds_per_residue * length

    def collect_outcomes(self) -> list[Outcome]:
        """Return the outcomes in the targets' order, with `time_sec` set."""
        for index, outcome in self.outcomes.items():
            if isinstance(outcome, Prediction):
                self.outcomes[index] = replace(outcome, time_sec=self._seconds[index])
        return [self.outcomes[index] for index in range(len(self.targets))]
