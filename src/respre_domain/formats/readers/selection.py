"""Selecting the inputs among the files of a directory tree or an archive.

A structure predictor's job gives its best-ranked model, with that model's PAE file. Its
side files are skipped, as are this program's result directories.
"""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath
from posixpath import basename, commonprefix, dirname
from typing import NamedTuple

from respre_domain.core.errors import InputError
from respre_domain.formats.readers import jobs
from respre_domain.formats.readers.file_trees import (
    RESULT_INDEX_NAME,
    FileTree,
    is_archive,
    remove_archive_extension,
)
from respre_domain.formats.readers.input_type import INPUT_EXTENSIONS
from respre_domain.formats.readers.jobs import JobModel
from respre_domain.formats.text import (
    COMPRESSED_EXTENSIONS,
    InputFile,
    open_file,
    prefix_errors,
)

#: Bytes that are read of a score file. Real ones have a few thousand.
MAX_SCORE_FILE_SIZE = 10**7


def _remove_compression_extension(name: str) -> str:
    stem, extension = os.path.splitext(name)  # noqa: PTH122
    return stem if extension.lower() in COMPRESSED_EXTENSIONS else name


def _split_name(name: str) -> tuple[str, str]:
    """Return the stem and lower-case extension, faster than through `pathlib`."""
    plain_name = _remove_compression_extension(basename(name))
    stem, extension = os.path.splitext(plain_name)  # noqa: PTH122
    return stem, extension.lower()


def is_input_name(name: str) -> bool:
    """Return whether the file `name` has the extension of an input or an archive."""
    return _split_name(name)[1] in INPUT_EXTENSIONS or is_archive(name)


def _apply_score_file(model: JobModel, file: InputFile) -> JobModel:
    """Return `model` with the score in `file`. Raise `InputError` if it has none."""
    assert model.parse_score is not None
    with prefix_errors(file), open_file(file, "rb") as stream:
        content = stream.read(MAX_SCORE_FILE_SIZE)
        try:
            return model.parse_score(model, content)
        except Exception as error:  # json, csv, numpy and zipfile have their own
            cause = f"has no ranking of {model.full_name}: {error!r:.80}"
            raise InputError(cause) from error


def describe_named_file(
    path: Path, list_directory: Callable[[str], Mapping[str, str]]
) -> tuple[str | None, Path | None]:
    """Return the id and the PAE file of a predictor's model that the user names.

    Parameters
    ----------
    path : Path
        Any input file.
    list_directory : callable
        `list_plain_names`, or a cached version of it.

    Returns
    -------
    str or None
        An id with the job's name, if the file's own name lacks it.
    Path or None
        The PAE file beside the model.
    """
    stem, extension = _split_name(path.name)
    if extension not in jobs.MODEL_EXTENSIONS:
        return None, None
    directory = PurePath(os.path.abspath(path.parent)).as_posix()  # noqa: PTH100
    if not (model := jobs.match_job_model(directory, stem, list_directory)):
        return None, None
    # Only AlphaFold 2 needs its score file, which says what the PAE file is named.
    if not model.pae_paths and (name := _find_file(model.score_paths, list_directory)):
        with suppress(InputError):
            model = _apply_score_file(model, path.with_name(name))
    pae_name = _find_file(model.pae_paths, list_directory)
    target_id = model.full_name if model.has_generic_name else None
    return target_id, path.with_name(pae_name) if pae_name else None


def list_plain_names(directory: str) -> dict[str, str]:
    """Return the names in `directory`, keyed by name without `.gz` or the like."""
    try:
        names = sorted(os.listdir(directory), reverse=True)  # noqa: PTH208
    except OSError:
        return {}
    return {_remove_compression_extension(name): name for name in names}


def _find_file(
    paths: Iterable[str], list_directory: Callable[[str], Mapping[str, str]]
) -> str | None:
    """Return the listed name of the first of `paths` that exists, compressed or not."""
    names = (list_directory(dirname(path)).get(basename(path)) for path in paths)
    return next(filter(None, names), None)


class SelectedFile(NamedTuple):
    """A file to read from a `FileTree`."""

    name: str
    #: Replaces the file's stem in the ids of its chains.
    target_id: str
    #: The absolute path of the directory that distinguishes it from its namesakes.
    directory: str
    pae_name: str | None = None


class FileSelection:
    """The files of a directory tree or an archive that are inputs.

    Parameters
    ----------
    tree : FileTree
        The listing.
    all_models : bool
        Select every model of a job, and not only the best-ranked.
    output_name : str, optional
        The run's result directory, relative to the root. It is skipped even before it
        has an index. If it is the root, `.`, it is searched like any directory.

    Attributes
    ----------
    files : list of SelectedFile
        In name order, with the models of a job in rank order.
    warnings : list of str
        Messages about jobs whose models could not be ranked.
    """

    def __init__(
        self, tree: FileTree, all_models: bool, output_name: str | None = None
    ) -> None:
        self.tree, self.all_models = tree, all_models
        self.warnings: list[str] = []
        #: By absolute directory and uncompressed name, each file's name in the tree.
        self._directories: dict[str, dict[str, str]] = defaultdict(dict)
        for name in tree.names:
            plain_name = _remove_compression_extension(basename(name))
            self._directories[self._get_directory(name)].setdefault(plain_name, name)
        self.result_directories = self._find_result_directories(output_name)

        models, other_names = self._match_models()
        self._jobs: dict[tuple[str, str, str], list[JobModel]] = defaultdict(list)
        for model in self._read_scores(models):
            key = (model.predictor, model.job_directory, model.job_name)
            self._jobs[key].append(model)
        self._model_count = 0
        selected = self._select_models()
        other_files = self._remove_side_files(other_names)
        self._side_file_count = len(other_names) - len(other_files)
        self._other_file_count = len(other_files)
        selected += [[file] for file in other_files]
        selected.sort(key=lambda files: files[0].name.split("/"))
        self.files = _make_ids_unique([file for files in selected for file in files])

    def _get_directory(self, name: str) -> str:
        return dirname(f"{self.tree.root}/{name}").rstrip("/")

    def _list_directory(self, directory: str) -> dict[str, str]:
        return self._directories.get(directory, {})

    def _find_result_directories(self, output_name: str | None) -> set[str]:
        # A copy made with `*` lacks the hidden index.
        directories = {
            directory
            for directory, names in self._directories.items()
            if RESULT_INDEX_NAME in names
            or ("domains.tsv" in names and "regions.tsv" in names)
        }
        if output_name == ".":
            directories.discard(self.tree.root)
        elif f"{self.tree.root}/{output_name}" in self._directories:
            directories.add(f"{self.tree.root}/{output_name}")
        return directories

    def _iterate_parents(self, name: str) -> Iterator[tuple[str, str]]:
        """Yield each directory above a file, with the file's path relative to it."""
        parts = name.split("/")
        for depth in range(len(parts)):
            yield "/".join([self.tree.root, *parts[:depth]]), "/".join(parts[depth:])

    def _match_models(self) -> tuple[list[JobModel], list[str]]:
        """Return the predictors' models, and the names of the other input files."""
        models, other_names = [], []
        for name in filter(is_input_name, self.tree.names):
            parents = (directory for directory, _ in self._iterate_parents(name))
            if self.result_directories and self.result_directories & {*parents}:
                continue
            stem, extension = _split_name(name)
            directory = self._get_directory(name)
            if extension in jobs.MODEL_EXTENSIONS and (
                model := jobs.match_job_model(directory, stem, self._list_directory)
            ):
                models.append(replace(model, file_name=name))
            else:
                other_names.append(name)
        models.sort(
            key=lambda m: jobs.MODEL_EXTENSIONS.index(_split_name(m.file_name)[1])
        )
        return models, other_names

    def _read_scores(self, models: Sequence[JobModel]) -> Iterator[JobModel]:
        """Yield `models` in order, each updated from its score file if it has one."""
        scored_models = list(models)
        indices_by_name: dict[str, list[int]] = defaultdict(list)
        for index, model in enumerate(models):
            if name := _find_file(model.score_paths, self._list_directory):
                indices_by_name[name].append(index)
        names = list(indices_by_name)
        for name_index, files in self.tree.read_groups([[name] for name in names]):
            try:
                if isinstance(files, InputError):
                    raise files
                for index in indices_by_name[names[name_index]]:
                    scored_models[index] = _apply_score_file(models[index], files[0])
            except InputError as error:
                self.warnings.append(str(error))
        yield from scored_models

    def _select_models(self) -> list[list[SelectedFile]]:
        selected = []
        for job_models in self._jobs.values():
            models = jobs.sort_job_models(job_models)
            self._model_count += len(models)
            best = models[0]
            is_unranked = best.rank is None and best.score == -math.inf
            if is_unranked and len(models) > 1 and not self.all_models:
                self.warnings.append(
                    f"{self.tree.get_source(best.file_name)}: taken as the first of "
                    f"{len(models)} models, since the job has no ranks or scores"
                )
            selected.append(
                [
                    SelectedFile(
                        model.file_name,
                        model.full_name if self.all_models else model.job_name,
                        model.job_directory,
                        _find_file(model.pae_paths, self._list_directory),
                    )
                    for model in (models if self.all_models else [best])
                ]
            )
        return selected

    def _remove_side_files(self, names: Iterable[str]) -> list[SelectedFile]:
        #: By job directory and predictor, the names of the jobs.
        job_names: dict[str, dict[str, set[str]]] = defaultdict(dict)
        #: The paths, without extensions, of archives that would hold the same jobs.
        job_paths = set()
        for predictor, directory, job_name in self._jobs:
            job_names[directory].setdefault(predictor, set()).add(job_name)
            job_paths |= {f"{d}/{job_name}" for d in (directory, dirname(directory))}
        for directory, directory_names in self._directories.items():
            has_models = jobs.COLABFOLD in job_names.get(directory, ())
            found = jobs.find_colabfold_job_names(directory_names, has_models)
            if found is not None:
                job_names[directory].setdefault(jobs.COLABFOLD, set()).update(found)

        def is_side_file(name: str) -> bool:
            path = remove_archive_extension(f"{self.tree.root}/{name}")
            if is_archive(name) and path.removesuffix(".result") in job_paths:
                return True
            parents = self._iterate_parents(_remove_compression_extension(name))
            return any(
                jobs.is_side_file(relative_path, job_names[directory])
                for directory, relative_path in parents
                if directory in job_names
            )

        return [
            SelectedFile(name, _split_name(name)[0], self._get_directory(name))
            for name in names
            if not is_side_file(name)
        ]

    def format_summary(self) -> str | None:
        """Return one line on what was taken, or None for a flat directory of inputs."""
        has_subdirectories = any("/" in file.name for file in self.files)
        if not (self._jobs or self.result_directories or has_subdirectories):
            return None
        taken = []
        if self._jobs:
            counts = Counter(predictor for predictor, _, _ in self._jobs)
            predictors = ", ".join(f"{n:,} {name}" for name, n in counts.items())
            model_count = len(self.files) - self._other_file_count
            pae_count = sum(file.pae_name is not None for file in self.files)
            is_subset = model_count < self._model_count
            noun = "best-ranked model" if is_subset else "model"
            taken.append(
                f"{_format_count(model_count, noun)}"
                f" of {_format_count(len(self._jobs), 'job')} ({predictors}),"
                f" {pae_count:,} with a PAE file"
            )
        if self._other_file_count or not self._jobs:
            noun = "other file" if self._jobs else "file"
            taken.append(_format_count(self._other_file_count, noun))
        lower_count = self._model_count + self._other_file_count - len(self.files)
        skipped_counts = {
            "lower-ranked model": lower_count,
            "side file": self._side_file_count,
            "result directory": len(self.result_directories),
        }
        skipped = [_format_count(n, noun) for noun, n in skipped_counts.items() if n]
        line = f"{self.tree.source}: took {', and '.join(taken)}"
        line += f"; skipped {', '.join(skipped)}" if skipped else ""
        return line + (" (--all-models takes every model)" if lower_count else "")


def _format_count(count: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def _make_ids_unique(files: Sequence[SelectedFile]) -> list[SelectedFile]:
    """Prefix ids that occur in several directories with the names that differ.

    `a/model.pdb` and `b/model.pdb` become `a_model` and `b_model`.
    """
    directories_by_id: dict[str, set[str]] = defaultdict(set)
    for file in files:
        directories_by_id[file.target_id].add(file.directory)
    new_ids = {}
    for target_id, directories in directories_by_id.items():
        if len(directories) == 1:
            continue
        paths = [directory.split("/") for directory in directories]
        start = len(commonprefix(paths))
        end_count = len(commonprefix([path[start:][::-1] for path in paths]))
        for directory, path in zip(directories, paths, strict=True):
            parts = path[start : len(path) - end_count]
            if len(parts) > 1 and parts[-1] == target_id:
                parts.pop()
            # Boltz's `boltz_results_JOB` and AlphaFold 3's `JOB_TIMESTAMP` hold the id.
            has_id = bool(parts) and f"_{target_id}_" in f"_{parts[-1]}_"
            new_ids[target_id, directory] = "_".join(parts + [target_id] * (not has_id))
    return [
        file._replace(target_id=new_ids.get(file[1:3], file.target_id))
        for file in files
    ]
