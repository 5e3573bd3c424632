"""A result directory: locking it, saving results in it and reusing them on resume."""

import errno
import hashlib
import json
import logging
import shutil
import sqlite3
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import Any

from respre_domain.batch.index import (
    DIRECTORY_OWNER,
    ChainTask,
    ResultIndex,
    StoredChain,
    StoredFile,
    read_file_names,
)
from respre_domain.batch.outputs import DIRECTORY_OUTPUTS, FILE_OUTPUTS, load_writer
from respre_domain.batch.rendering import RenderedPrediction
from respre_domain.core.errors import InputError
from respre_domain.formats.names import list_file_stems
from respre_domain.formats.readers.file_trees import RESULT_INDEX_NAME
from respre_domain.formats.spreadsheet import SpreadsheetRow
from respre_domain.formats.writers.summary import RunSummary

logger = logging.getLogger(__name__)

LOCK_NAME = ".results.lock"
#: The subdirectory that receives edited, foreign and stale files.
BACKUP_DIRECTORY = "replaced"
#: The subdirectory in which files are written before they are renamed.
STAGING_DIRECTORY = ".results.partial"
#: What `flock` fails with on NFS without a lock daemon, and on some FUSE mounts.
#: For Lustre's ENOSYS, filelock itself falls back to a marker file.
_NO_LOCK_ERRORS = (errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def open_result_directory(
    path: Path,
    input_paths: Iterable[Path],
    output_types: Collection[str],
    provenance: Mapping[str, Any],
) -> Iterator["ResultDirectory"]:
    """Lock and open a result directory for one run.

    Parameters
    ----------
    path : Path
        The directory, created if missing.
    input_paths : iterable of Path
        Every file that the run reads. None of them is moved or replaced.
    output_types : collection of str
        The values of `--save`.
    provenance : mapping
        The settings that determine a result, other than its target and model.

    Raises
    ------
    InputError
        If another run holds the lock, or the directory cannot be written.
    """
    with ExitStack() as stack:
        with translate_storage_errors(path):
            path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_acquire_lock(path))
            index = stack.enter_context(closing(ResultIndex(path / RESULT_INDEX_NAME)))
            stager = FileStager(path, input_paths)
            stack.callback(stager.discard_staged_files)
        yield ResultDirectory(index, stager, output_types, provenance)


def _acquire_lock(directory: Path) -> AbstractContextManager[object]:
    """Take an operating-system lock or, where there is none, create a marker file."""
    import filelock

    path = directory / LOCK_NAME
    try:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "flock not supported")
                return filelock.FileLock(path).acquire(timeout=0)
        except OSError as error:
            if error.errno not in _NO_LOCK_ERRORS:
                raise
            return filelock.SoftFileLock(f"{path}.marker").acquire(timeout=0)
    except filelock.Timeout as error:
        raise InputError(
            f"{directory}: another run is writing to this directory; wait for it to "
            f"end, or choose another -o (if no run is active, delete {error.lock_file})"
        ) from error


@contextmanager
def translate_storage_errors(path: Path) -> Iterator[None]:
    """Raise disk and SQLite errors in the result directory `path` as `InputError`."""
    advice = "once that is fixed, the same command resumes"
    try:
        yield
    except OSError as error:
        subject = error.filename or path
        raise InputError(f"{subject}: {error.strerror or error}; {advice}") from error
    except sqlite3.OperationalError as error:
        raise InputError(f"{path / RESULT_INDEX_NAME}: {error}; {advice}") from error
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"{path / RESULT_INDEX_NAME}: {error}; move it away to start a new index"
        ) from error


def list_saved_names(path: Path) -> set[str]:
    """Return the relative names of the files that runs wrote or moved in `path`."""
    backups = (path / BACKUP_DIRECTORY).glob("*")
    names = {f"{BACKUP_DIRECTORY}/{backup.name}" for backup in backups}
    if (path / RESULT_INDEX_NAME).is_file():
        with translate_storage_errors(path):
            names.update(read_file_names(path / RESULT_INDEX_NAME))
    return names


def _get_inode(path: Path) -> tuple[int, int] | None:
    """Return the device and inode numbers, which all links to a file have in common."""
    try:
        status = path.stat()
    except OSError, ValueError:
        return None
    return status.st_dev, status.st_ino


class FileStager:
    """Writes files to `STAGING_DIRECTORY`, and renames them together in `publish`.

    A full disk therefore raises an error while the previous versions still exist.

    Parameters
    ----------
    path : Path
        The result directory, which this process has locked.
    input_paths : iterable of Path
        The files that the run reads.
    """

    def __init__(self, path: Path, input_paths: Iterable[Path]) -> None:
        self.path = path
        self.input_inodes = set(map(_get_inode, input_paths)) - {None}
        self.staged_names: list[str] = []
        self.discard_staged_files()

    def is_input(self, name: str) -> bool:
        """Return whether the run reads the file `name`, directly or through a link."""
        return _get_inode(self.path / name) in self.input_inodes

    def compute_digest(self, name: str) -> str | None:
        """Return the SHA-256 of the file `name`, or None if it does not exist."""
        try:
            with (self.path / name).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except FileNotFoundError:
            return None

    def stage_file(self, name: str, parts: Iterable[bytes]) -> str:
        """Write `parts` as the next version of the file `name`; return its SHA-256."""
        if not self.staged_names:
            (self.path / STAGING_DIRECTORY).mkdir(exist_ok=True)
        digest = hashlib.sha256()
        with (self.path / STAGING_DIRECTORY / name).open("wb") as file:
            for part in parts:
                file.write(part)
                digest.update(part)
        self.staged_names.append(name)
        return digest.hexdigest()

    def back_up_file(self, name: str, known_digests: Iterable[str | None] = ()) -> None:
        """Move the file `name` to `BACKUP_DIRECTORY`, unless in `known_digests`."""
        digest = self.compute_digest(name)
        if digest is None or digest in known_digests:
            return
        backup_path = self.path / BACKUP_DIRECTORY / f"{digest[:8]}-{name}"
        copy_count = 1
        while backup_path.exists():
            copy_count += 1
            backup_path = backup_path.with_name(f"{digest[:8]}-{copy_count}-{name}")
        backup_path.parent.mkdir(exist_ok=True)
        (self.path / name).replace(backup_path)
        logger.warning("Moved the earlier %s to %s", name, backup_path)

    def publish(self) -> None:
        """Rename the staged files into the result directory."""
        for name in self.staged_names:
            (self.path / STAGING_DIRECTORY / name).replace(self.path / name)
        self.staged_names.clear()

    def discard_staged_files(self) -> None:
        """Delete the unpublished files of this run or of a killed one."""
        shutil.rmtree(self.path / STAGING_DIRECTORY, ignore_errors=True)
        self.staged_names.clear()


class ResultDirectory:
    """Saves results. A file is overwritten only by its own next version.

    The index is committed before the staged files are renamed, and a result is reused
    only if its files have the recorded digests, so a run killed at any point resumes.
    `open_result_directory` creates an instance and documents the parameters.
    """

    def __init__(
        self,
        index: ResultIndex,
        stager: FileStager,
        output_types: Collection[str],
        provenance: Mapping[str, Any],
    ) -> None:
        self.index, self.stager, self.path = index, stager, stager.path
        self.provenance = provenance
        provenance_json = json.dumps(provenance, sort_keys=True)
        self.provenance_digest = hashlib.sha256(provenance_json.encode()).hexdigest()
        self.file_output_types = FILE_OUTPUTS.keys() & output_types
        self.requested_names = [
            output.name
            for output_type, output in DIRECTORY_OUTPUTS.items()
            if output.always or (output.saved_with or output_type) in output_types
        ]
        self._check_not_inputs(self.requested_names)

    def _check_not_inputs(self, names: Iterable[str]) -> None:
        for name in filter(self.stager.is_input, names):
            raise InputError(
                f"{self.path / name} is the input, and would be replaced; "
                "choose another -o"
            )

    def _get_settings_digest(self, task: ChainTask) -> str:
        return self.provenance_digest + task.model_digest + task.complex_digest

    def _is_up_to_date(self, stored: StoredChain, task: ChainTask) -> bool:
        assert task.identity is not None
        return (
            stored.identity.content_digest == task.identity.content_digest
            and stored.settings_digest == self._get_settings_digest(task)
        )

    def find_finished_row(self, task: ChainTask) -> SpreadsheetRow | None:
        """Return the stored row of `task`, or None if it must be predicted.

        Parameters
        ----------
        task : ChainTask
            A chain. Its stored result is reused if the input, the settings and the
            requested files are unchanged. If the input has moved, the stored source
            path is updated.
        """
        stored = self.index.get_chain(task.target.id)
        if stored is None or not self._is_up_to_date(stored, task):
            return None
        if not self.file_output_types <= stored.output_types:
            return None
        for name, output_type, digest in self.index.get_files(stored.id):
            is_requested = output_type in self.file_output_types
            if is_requested and self.stager.compute_digest(name) != digest:
                return None
        if stored.summary.row["source"] != task.target.source:
            assert task.identity is not None
            row = stored.summary.row | {"source": task.target.source}
            summary = stored.summary._replace(row=row)
            self.index.put_chain(
                stored._replace(identity=task.identity, summary=summary)
            )
            return row
        return stored.summary.row

    def add_result(self, task: ChainTask, rendered: RenderedPrediction) -> None:
        """Stage one chain's result for the next `commit`.

        Parameters
        ----------
        task : ChainTask
            The chain.
        rendered : RenderedPrediction
            Its summary and file contents.

        Raises
        ------
        InputError
            If a file name is unavailable. Nothing of the result is then staged.
        """
        assert task.identity is not None
        chain_id, identity = task.target.id, task.identity
        task = task._replace(model_digest=rendered.model_digest)
        stored = self.index.get_chain(chain_id)
        stem = stored.stem if stored else self._find_unused_stem(chain_id)
        if stem is None:
            raise InputError(
                f"{self.path}: another chain's files have the names that "
                f"{chain_id} needs"
            )
        complex_stem = stem
        if any(file.is_of_complex for file in rendered.files):
            complex_stem = self._reserve_complex_stem(task) or stem
        new_files = {
            (complex_stem if file.is_of_complex else stem) + file.suffix: file
            for file in rendered.files
        }
        self._check_not_inputs(new_files)

        old_files = {file.name: file for file in self.index.get_files(chain_id)}
        files = [
            self._stage_file(
                name, file.output_type, [file.content], old_files.pop(name, None)
            )
            for name, file in new_files.items()
        ]
        retained_types: frozenset[str] = frozenset()
        if stored and self._is_up_to_date(stored, task):
            retained_types = stored.output_types - self.file_output_types
        for old_file in old_files.values():
            if old_file.output_type in retained_types:
                files.append(old_file)
            elif not self.stager.is_input(old_file.name):
                self.stager.back_up_file(old_file.name)

        digest = self._get_settings_digest(task)
        types = retained_types | self.file_output_types
        self.index.put_chain(
            StoredChain(chain_id, stem, identity, digest, types, rendered.summary)
        )
        self.index.put_files(chain_id, files)

    def _find_unused_stem(self, chain_id: str) -> str | None:
        # The last candidate is for an id whose only stem a complex has taken.
        stems = (*list_file_stems(chain_id), list_file_stems(f"{chain_id}_chain")[-1])
        return next(filterfalse(self.index.has_stem, stems), None)

    def _reserve_complex_stem(self, task: ChainTask) -> str | None:
        """Return the stem of the task's complex, or None if other files use it."""
        if stem := self.index.get_complex_stem(task.target.id):
            return stem
        # A file name that is not UTF-8 gives an id with surrogates.
        complex_id = task.target.complex_id.encode(errors="replace").decode()
        stem = list_file_stems(complex_id)[0]
        if self.index.has_stem(stem):
            return None
        self.index.put_complex_stem(task.target.id, stem)
        return stem

    def _stage_file(
        self,
        name: str,
        output_type: str,
        parts: Iterable[bytes],
        old_file: StoredFile | None,
    ) -> StoredFile:
        """Stage a file, and back up an existing one that the user made or edited."""
        digest = self.stager.stage_file(name, parts)
        self.stager.back_up_file(name, (digest, old_file.digest if old_file else None))
        return StoredFile(name, output_type, digest)

    def commit(self) -> None:
        """Commit the index, then publish the staged files."""
        self.index.commit()
        self.stager.publish()

    def write_directory_outputs(self, failures: Sequence[str]) -> None:
        """Write the requested files that cover all chains, and update existing ones.

        Parameters
        ----------
        failures : sequence of str
            The run's error messages, which the report lists.
        """
        files = {file.name: file for file in self.index.get_files(DIRECTORY_OWNER)}
        for output_type, output in DIRECTORY_OUTPUTS.items():
            name = output.name
            exists = name in files and (self.path / name).exists()
            is_needed = exists or name in self.requested_names
            if not is_needed or self.stager.is_input(name):
                continue
            chains = self.index.iterate_summaries()
            summary = RunSummary(chains, self._find_files, failures, self.provenance)
            texts = load_writer(output_type)(summary)
            parts = (text.encode(errors="replace") for text in texts)
            first_parts = list(islice(parts, 1))
            if first_parts or exists or not output.always:
                files[name] = self._stage_file(
                    name, output_type, chain(first_parts, parts), files.get(name)
                )
        self.index.put_files(DIRECTORY_OWNER, files.values())
        self.commit()

    def _find_files(self, chain_id: str, output_type: str) -> list[Path]:
        files = self.index.get_files(chain_id)
        paths = (self.path / f.name for f in files if f.output_type == output_type)
        return [path for path in paths if path.is_file()]
