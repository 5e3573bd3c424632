"""The public Python API: `predict`, `Predictor`, `evaluate` and `build_library`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

from respre_domain.batch.outputs import parse_output_types
from respre_domain.batch.pipeline import stream_predictions
from respre_domain.batch.run import run_batch
from respre_domain.core.errors import InputError, RespreDomainError
from respre_domain.core.limits import MAX_CONTACT_LENGTH
from respre_domain.core.options import (
    DEFAULT_ESM,
    LIBRARY_ESM,
    Column,
    EsmSize,
    FastaType,
    Method,
    Options,
    Preset,
    ReaderOptions,
    Scheme,
    parse_choice,
    split_names,
)
from respre_domain.core.target import Target
from respre_domain.evaluation import scoring
from respre_domain.features.devices import resolve_device
from respre_domain.features.geometry import compute_native_contacts
from respre_domain.formats.readers.discovery import read_inputs
from respre_domain.formats.readers.objects import Input, iterate_sources
from respre_domain.homology.build import write_library
from respre_domain.inference import TargetPredictor
from respre_domain.inference.prediction import Prediction

AnyPath = str | PathLike[str]


def _expand_path(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path).expanduser()


def _expand_paths(paths: AnyPath | Iterable[AnyPath]) -> tuple[Path, ...]:
    path_list = [paths] if isinstance(paths, str | PathLike) else paths
    return tuple(Path(path).expanduser() for path in path_list)


class Predictor:
    """Keeps the networks loaded between predictions.

    Each network is loaded when a chain first needs it.

    Parameters
    ----------
    **keywords
        Those of `predict`, without `out` and `save`.

    Examples
    --------
    >>> predictor = Predictor(method="fupred")
    >>> [len(result.domains) for result in predictor.predict("examples/arca.a3m")]
    [2]
    """

    def __init__(
        self,
        *,
        method: str | None = None,
        scheme: str = Scheme.SCOP,
        preset: str = Preset.CALIBRATED,
        min_plddt: float | None = None,
        checkpoint: AnyPath | Sequence[AnyPath] = (),
        device: str = "auto",
        contacts: bool = False,
        esm: str = DEFAULT_ESM,
        esm_folder: AnyPath | None = None,
        library: AnyPath | None = None,
        max_template_identity: float | None = None,
        database: AnyPath | None = None,
        msa_server: str | None = None,
        families: AnyPath | None = None,
        fasta_as: str = FastaType.AUTO,
        query: str | int | None = None,
        chains: str | Sequence[str] = (),
        plddt: bool | None = None,
        column: str | None = None,
        all_models: bool = False,
    ) -> None:
        self._options = Options(
            method=None if method is None else parse_choice(Method, method),
            scheme=parse_choice(Scheme, scheme),
            preset=parse_choice(Preset, preset),
            min_plddt=min_plddt,
            checkpoints=_expand_paths(checkpoint),
            device=str(device),
            contacts=contacts,
            esm=parse_choice(EsmSize, esm),
            esm_folder=_expand_path(esm_folder),
            library=_expand_path(library),
            max_template_identity=max_template_identity,
            database=_expand_path(database),
            msa_server=msa_server,
            families=_expand_path(families),
        )
        self._reader_options = ReaderOptions(
            parse_choice(FastaType, fasta_as),
            None if query is None else str(query),
            split_names(chains),
            plddt,
            None if column is None else parse_choice(Column, column),
            all_models,
        )

    @cached_property
    def _engine(self) -> TargetPredictor:
        return TargetPredictor(self._options)

    def predict(
        self,
        inputs: Input | Iterable[Input],
        *,
        on_error: Callable[[RespreDomainError], object] | None = None,
    ) -> Iterator[Prediction]:
        """Predict lazily, one chunk of chains at a time, without keeping results.

        Parameters
        ----------
        inputs
            As for the function `predict`. An iterator is consumed lazily.
        on_error : callable, optional
            Called with the error of each chain that cannot be predicted, after which
            the run continues. By default the first error is raised, in its order.

        Yields
        ------
        Prediction
            One for each chain, in order. A structure's has `contacts` only if they
            were used or requested.
        """
        for outcome in stream_predictions(self._read_targets(inputs), self._engine):
            if isinstance(outcome, Prediction):
                yield outcome
            elif on_error is None:
                raise outcome
            else:
                on_error(outcome)

    def predict_one(self, chain: Input) -> Prediction:
        """Predict a single chain.

        Parameters
        ----------
        chain
            A sequence, a Biopython record, or the path of a file with one chain.

        Returns
        -------
        Prediction

        Raises
        ------
        InputError
            If it cannot be used, or is not exactly one chain.
        """
        targets = list(_raise_errors(islice(self._read_targets(chain), 2)))
        if len(targets) != 1:
            count_text = "several" if targets else "none"
            raise InputError(f"predict_one takes one chain, and was given {count_text}")
        return next(self.predict(targets))

    def _read_targets(
        self, inputs: Input | Iterable[Input]
    ) -> Iterator[Target | InputError]:
        return read_inputs(iterate_sources(inputs), self._reader_options)


def _raise_errors[Value](
    outcomes: Iterable[Value | RespreDomainError],
) -> Iterator[Value]:
    for outcome in outcomes:
        if isinstance(outcome, RespreDomainError):
            raise outcome
        yield outcome


def predict(
    inputs: Input | Iterable[Input],
    *,
    out: AnyPath | None = None,
    save: str | Iterable[str] = (),
    method: str | None = None,
    scheme: str = Scheme.SCOP,
    preset: str = Preset.CALIBRATED,
    min_plddt: float | None = None,
    checkpoint: AnyPath | Sequence[AnyPath] = (),
    device: str = "auto",
    contacts: bool = False,
    esm: str = DEFAULT_ESM,
    esm_folder: AnyPath | None = None,
    library: AnyPath | None = None,
    max_template_identity: float | None = None,
    database: AnyPath | None = None,
    msa_server: str | None = None,
    families: AnyPath | None = None,
    fasta_as: str = FastaType.AUTO,
    query: str | int | None = None,
    chains: str | Sequence[str] = (),
    plddt: bool | None = None,
    column: str | None = None,
    all_models: bool = False,
) -> list[Prediction]:
    """Predict the domains of every chain in `inputs`.

    Parameters
    ----------
    inputs : path, str, SeqRecord, mapping, or an iterable of those
        A file of sequences, an alignment, a structure, a contact map or a manifest; a
        directory or a zip or tar archive to search for those; a sequence, as text or
        from Biopython; or a mapping from ids to sequences.
    out : path, optional
        The directory for the result tables and the saved files.
    save : str or iterable of str
        The output types to write to `out`, such as `"contacts,plot"`.
    method : {"fupred", "esm", "structure", "threadom", "domhr", "consensus"}, optional
        By default, the most accurate for each input type.
    scheme : {"scop", "cath"}
        The domain definition to follow. CATH splits more finely.
    preset : {"calibrated", "paper"}
        Whether `fupred` and `threadom` use fitted or published constants.
    min_plddt : float, optional
        Leave a predicted model's segments of lower pLDDT, such as 70, unassigned.
    checkpoint : path or sequence of paths
        Model directories or network checkpoints that override the shipped ones.
    device : str
        `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`.
    contacts : bool
        Return a contact map even where the method needs none.
    esm : {"150M", "650M", "35M", "8M"}
        The size of ESM-2. A smaller one is faster, and less accurate.
    esm_folder : path, optional
        Read ESM-2 from this directory, not from Hugging Face.
    library : path, optional
        A template library, as made by `build_library`.
    max_template_identity : float, optional
        Exclude templates above this identity to the query, given as 0.3 or as 30.
    database : path, optional
        Build each bare sequence's alignment by searching this FASTA file.
    msa_server : str, optional
        Build it by sending the sequence to the ColabFold server at this URL.
    families : path, optional
        Name the domains by this file of HMMER profiles, such as Pfam-A.hmm.
    fasta_as : {"auto", "alignment", "sequences"}
        How to read a FASTA file. By default it is an alignment if it has gaps.
    query : str or int, optional
        An alignment's query row, by name or by number from 1.
    chains : str or sequence of str
        The chains to read from a structure. By default, all.
    plddt : bool, optional
        Whether a structure's B-factors are pLDDT. By default the file decides.
    column : {"sequence", "msa", "structure", "neighbours"}, optional
        The manifest column to read. By default, each row's most informative one.
    all_models : bool
        Take every model of a structure predictor's job, not only the best-ranked.

    Returns
    -------
    list of Prediction
        One for each chain, in order.

    Raises
    ------
    InputError
        At the first input or option that cannot be used.
    ModelError
        If weights cannot be found, fetched or loaded.
    SearchError
        If a search for an alignment fails.

    Examples
    --------
    >>> (result,) = predict("examples/arca.a3m", method="fupred")
    >>> len(result.domains)
    2
    """
    predictor = Predictor(
        method=method,
        scheme=scheme,
        preset=preset,
        min_plddt=min_plddt,
        checkpoint=checkpoint,
        device=device,
        contacts=contacts,
        esm=esm,
        esm_folder=esm_folder,
        library=library,
        max_template_identity=max_template_identity,
        database=database,
        msa_server=msa_server,
        families=families,
        fasta_as=fasta_as,
        query=query,
        chains=chains,
        plddt=plddt,
        column=column,
        all_models=all_models,
    )
    options, reader_options = predictor._options, predictor._reader_options
    output_types = parse_output_types(save)
    predictions: list[Prediction] = []
    sources: Iterator[Path | Target] = _raise_errors(iterate_sources(inputs))
    with closing(
        run_batch(
            sources,
            reader_options,
            options,
            _expand_path(out),
            output_types,
            on_prediction=predictions.append,
        )
    ) as outcomes:
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
    return list(map(_add_native_contacts, predictions))


def _add_native_contacts(prediction: Prediction) -> Prediction:
    """Set a structure's `contacts` from its coordinates, if the method did not."""
    structure = prediction.target.structure
    if structure is None or prediction.contacts is not None:
        return prediction
    if len(structure.coordinates) > MAX_CONTACT_LENGTH:
        return prediction
    return replace(
        prediction, contacts=compute_native_contacts(structure.coordinates).numpy()
    )


def evaluate(
    predictions: AnyPath,
    manifest: AnyPath,
    saved: AnyPath | None = None,
    *,
    subsets: bool = False,
    per_chain: bool = False,
    against: AnyPath | None = None,
    skip_unanswered: bool = False,
) -> list[Any]:
    """Score predictions against known domains and structures.

    Parameters
    ----------
    predictions : path
        A result directory, a table with `chain_id` and `chopping`, or a table written
        by Chainsaw, Merizo or TED.
    manifest : path
        The reference: a manifest, or a table or directory like `predictions`.
    saved : path, optional
        The directory of RR and JSON files, if it is not `predictions`.
    subsets : bool
        Add subsets by length and by scheme, as the command does, to `all` and `unseen`.
    per_chain : bool
        Return a row for each chain, not pooled scores.
    against : path, optional
        Another result directory or table, to compare with on the same chains.
    skip_unanswered : bool
        Exclude chains without a prediction, instead of scoring them as wrong.

    Returns
    -------
    list of Score, ChainScore or ScoreDifference
        Named tuples with the command's columns, which docs/evaluation.md defines:
        `ChainScore` with `per_chain`, `ScoreDifference` with `against`.
    """
    return scoring.build_score_rows(
        Path(predictions).expanduser(),
        Path(manifest).expanduser(),
        _expand_path(saved),
        subsets=subsets,
        per_chain=per_chain,
        against=_expand_path(against),
        skip_unanswered=skip_unanswered,
    )


def build_library(
    sources: AnyPath | Iterable[AnyPath],
    out: AnyPath,
    *,
    replace: bool = False,
    esm: str = LIBRARY_ESM,
    esm_folder: AnyPath | None = None,
    device: str = "auto",
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> int:
    """Write a template library, as `respre-domain library build` does.

    Parameters
    ----------
    sources : path or iterable of paths
        Manifests with choppings; CATH's boundary file with the wwPDB's SEQRES file;
        or "cath", which downloads those two.
    out : path
        The library's directory.
    replace : bool
        Whether a library of other templates in that directory may be replaced.
    esm : str
        The size of ESM-2 that embeds the templates.
    esm_folder, device
        As for `predict`.
    progress : callable
        Called after each template with the completed count and the total count.

    Returns
    -------
    int
        The number of templates, after near-duplicates are removed.
    """
    return write_library(
        _expand_paths(sources),
        Path(out).expanduser(),
        esm=parse_choice(EsmSize, esm),
        device=resolve_device(device),
        esm_directory=_expand_path(esm_folder),
        progress=progress,
        replace=replace,
    )
