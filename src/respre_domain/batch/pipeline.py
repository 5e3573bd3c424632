"""Predicting a stream of targets in chunks, in input order, reusing stored results."""

import hashlib
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import replace
from pathlib import Path

from respre_domain.batch.index import ChainIdAllocator, ChainTask
from respre_domain.batch.outputs import FILE_OUTPUTS, ChainOutput
from respre_domain.batch.rendering import RenderedPrediction, RenderResult, RunSpec
from respre_domain.batch.result_directory import (
    ResultDirectory,
    open_result_directory,
    translate_storage_errors,
)
from respre_domain.batch.workers import (
    CPU_CHUNK_SIZE,
    LocalWorkers,
    RenderingWorkers,
    Workers,
)
from respre_domain.core.errors import InputError, RespreDomainError
from respre_domain.core.options import Options
from respre_domain.core.target import Target
from respre_domain.formats.spreadsheet import SpreadsheetRow
from respre_domain.inference import TargetPredictor
from respre_domain.inference.prediction import Prediction

logger = logging.getLogger(__name__)

#: A chunk is also full at a cost of `chunk_size` times this many residues.
RESIDUES_PER_CHAIN = 500
#: This many cells of a contact map cost as much as one residue.
MAP_CELLS_PER_RESIDUE = 500
#: The cost of an alignment. It fills a CPU chunk, since only a GPU batches alignments.
RESIDUES_PER_ALIGNMENT = CPU_CHUNK_SIZE * RESIDUES_PER_CHAIN

RowOrError = SpreadsheetRow | RespreDomainError
#: A complex's chains, or a single chain. Each is a pending task or already resolved.
_Group = list[ChainTask | RowOrError]


def predict_rows(
    targets: Iterable[Target | InputError],
    options: Options,
    *,
    output_directory: Path | None,
    output_types: tuple[str, ...],
    input_paths: Iterable[Path],
    scheduler: str | None,
    on_prediction: Callable[[Prediction], object] | None,
    failures: list[str],
) -> Iterator[RowOrError]:
    """Predict and save each target, and yield its table row or its error.

    Parameters
    ----------
    targets : iterable of Target or InputError
        The chains, and the errors of those that could not be read.
    options : Options
        How to predict.
    output_directory : Path, optional
        The result directory.
    output_types : tuple of str
        The values of `--save`.
    input_paths : iterable of Path
        The files that must not be moved or replaced.
    scheduler : str, optional
        The address of a Dask scheduler whose workers predict.
    on_prediction : callable, optional
        Called with each prediction made in this process. Disables result reuse.
    failures : list of str
        The error messages so far, for the report. New ones are appended.
    """
    predictor = TargetPredictor(
        replace(options, device="cpu") if scheduler else options
    )
    provenance = predictor.provenance
    spec = RunSpec(options, output_types if output_directory else None, provenance)
    predictor.keep_contacts = spec.reads_contacts or on_prediction is not None
    with ExitStack() as stack:
        directory = None
        if output_directory is not None:
            directory = stack.enter_context(
                open_result_directory(
                    output_directory, input_paths, output_types, provenance
                )
            )
        local_workers = stack.enter_context(closing(LocalWorkers(predictor)))
        workers: Workers[RenderResult]
        workers = RenderingWorkers(spec, local_workers, on_prediction)
        if scheduler:
            from respre_domain.batch.cluster import connect_dask_workers

            workers = stack.enter_context(connect_dask_workers(spec, scheduler))

        groups = _plan_groups(targets, predictor, directory, on_prediction is None)
        for items, results in _predict_chunks(groups, predictor, workers):
            rows = _save_chunk(items, results, directory)
            failures += [str(row) for row in rows if isinstance(row, Exception)]
            yield from rows
        if directory:
            with _translate_errors(directory):
                directory.write_directory_outputs(failures)


def stream_predictions(
    targets: Iterable[Target | InputError], predictor: TargetPredictor
) -> Iterator[Prediction | RespreDomainError]:
    """Yield each target's prediction or error, in order, without saving anything.

    Parameters
    ----------
    targets : iterable of Target or InputError
        The chains, which are consumed one chunk at a time. Errors pass through.
    predictor : TargetPredictor
        Holds the networks.
    """
    groups = _plan_groups(targets, predictor, None, reuse_results=False)
    with closing(LocalWorkers(predictor)) as workers:
        for items, results in _predict_chunks(groups, predictor, workers):
            outcomes = iter(results)
            for item in items:
                yield item if isinstance(item, RespreDomainError) else next(outcomes)


def _translate_errors(
    directory: ResultDirectory | None,
) -> AbstractContextManager[None]:
    return translate_storage_errors(directory.path) if directory else nullcontext()


def _group_by_complex(
    targets: Iterable[Target | InputError],
) -> Iterator[list[Target | InputError]]:
    """Yield the consecutive chains of each complex together, and other items singly.

    An error between or after a complex's chains stays in its group, to keep the order.
    """
    group: list[Target | InputError] = []
    group_key, chain_ids = ("", ""), set[str]()
    for target in targets:
        if isinstance(target, Target):
            key = (target.complex_id, target.source)
            # A repeated id means that the same file is listed twice.
            if group and (key != group_key or target.id in chain_ids):
                yield group
                group = []
            if not group:
                group_key, chain_ids = key, set()
            chain_ids.add(target.id)
        if group or (isinstance(target, Target) and target.complex_id):
            group.append(target)
        else:
            yield [target]
    if group:
        yield group


def _plan_groups(
    targets: Iterable[Target | InputError],
    predictor: TargetPredictor,
    directory: ResultDirectory | None,
    reuse_results: bool,
) -> Iterator[_Group]:
    """Assign ids, and replace a group's tasks by stored rows if all are finished."""
    allocator = ChainIdAllocator(directory.index if directory else None)
    for group in _group_by_complex(targets):
        chains = [item for item in group if isinstance(item, Target)]
        digests = [predictor.get_model_digest(c) for c in chains] if directory else []
        with _translate_errors(directory):
            tasks = list(map(allocator.assign_id, chains))
            planned: Iterator[ChainTask | SpreadsheetRow] = iter(tasks)
            if directory:
                complex_digest = _compute_complex_digest(tasks)
                tasks = [
                    task._replace(model_digest=digest, complex_digest=complex_digest)
                    for task, digest in zip(tasks, digests, strict=True)
                ]
                rows = map(directory.find_finished_row, tasks if reuse_results else [])
                finished_rows = list(filter(None, rows))
                is_finished = len(finished_rows) == len(tasks)
                planned = iter(finished_rows) if is_finished else iter(tasks)
        yield [next(planned) if isinstance(item, Target) else item for item in group]


def _compute_complex_digest(tasks: Sequence[ChainTask]) -> str:
    """Hash the ids and contents of all chains, on which the interfaces depend."""
    if len(tasks) < 2:
        return ""
    members = [
        (task.target.id, task.identity and task.identity.content_digest)
        for task in tasks
    ]
    return hashlib.sha256(repr(members).encode()).hexdigest()


def _make_chunks(groups: Iterable[_Group], chunk_size: int) -> Iterator[list[_Group]]:
    """Pack whole groups into chunks. A chunk without tasks is yielded at once."""
    max_cost = chunk_size * RESIDUES_PER_CHAIN
    chunk: list[_Group] = []
    item_count = cost = 0
    for group in groups:
        chunk.append(group)
        item_count += len(group)
        cost += sum(map(_estimate_cost, _get_pending_targets(group)))
        if item_count >= chunk_size or cost >= max_cost or not cost:
            yield chunk
            chunk, item_count, cost = [], 0, 0
    if chunk:
        yield chunk


def _get_pending_targets(group: _Group) -> list[Target]:
    return [item.target for item in group if isinstance(item, ChainTask)]


def _estimate_cost(target: Target) -> int:
    """Return the part of a chunk's capacity that `target` uses, in residues."""
    if target.alignment is not None:
        cell_count = len(target.sequence) ** 2
        return RESIDUES_PER_ALIGNMENT + cell_count // MAP_CELLS_PER_RESIDUE
    cell_count = 0 if target.contacts is None else target.contacts.size
    return len(target.sequence) + cell_count // MAP_CELLS_PER_RESIDUE


def _predict_chunks[Result](
    groups: Iterable[_Group], predictor: TargetPredictor, workers: Workers[Result]
) -> Iterator[tuple[_Group, Sequence[Result]]]:
    """Yield each chunk's items and its tasks' results, while later chunks run."""
    pending: deque[tuple[_Group, Callable[[], Sequence[Result]] | None]] = deque()

    def finish_oldest_chunk() -> tuple[_Group, Sequence[Result]]:
        items, wait_for_results = pending.popleft()
        return items, wait_for_results() if wait_for_results else []

    def is_oldest_chunk_due() -> bool:
        return pending[0][1] is None or len(pending) > workers.get_prefetch_count()

    # With an alignment search, a sequence costs as much as an alignment.
    chunk_size = 1 if predictor.alignments else workers.chunk_size
    for chunk in _make_chunks(groups, chunk_size):
        items = [item for group in chunk for item in group]
        targets = list(filter(None, map(_get_pending_targets, chunk)))
        pending.append((items, workers.submit(targets) if targets else None))
        while pending and is_oldest_chunk_due():
            yield finish_oldest_chunk()
    while pending:
        yield finish_oldest_chunk()


def _save_chunk(
    items: _Group, results: Sequence[RenderResult], directory: ResultDirectory | None
) -> list[RowOrError]:
    """Save a chunk's results in one commit, and return each item's row or error."""
    remaining = iter(results)
    with _translate_errors(directory):
        rows = [
            _save_result(item, next(remaining), directory)
            if isinstance(item, ChainTask)
            else item
            for item in items
        ]
        if directory:
            directory.commit()
    return rows


def _save_result(
    task: ChainTask, result: RenderResult, directory: ResultDirectory | None
) -> RowOrError:
    if not isinstance(result, RenderedPrediction):
        return result
    assert directory is not None
    rendered_types = {file.output_type for file in result.files}
    for output_type in sorted(directory.file_output_types - rendered_types):
        if isinstance(FILE_OUTPUTS[output_type], ChainOutput):
            logger.warning("%s: nothing to save as %s", task.target.id, output_type)
    try:
        directory.add_result(task, result)
    except InputError as error:
        return error
    return result.summary.row
