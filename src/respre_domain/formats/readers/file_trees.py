"""Listing and reading the files of a directory, a zip archive or a tar archive.

Archive members are read into memory. Nothing is unpacked to disk, and no member's name
is ever opened as a path.
"""

import io
import os
import re
import stat
import tarfile
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO

from respre_domain.core.errors import InputError
from respre_domain.formats.text import InputFile, MemoryFile, prefix_errors

#: Levels of subdirectories below a directory or inside an archive.
MAX_DEPTH = 32
#: Files in one directory tree or archive. AlphaFold DB's Swiss-Prot tar has 550,000.
MAX_FILE_COUNT = 2_000_000
#: Unpacked bytes of one archive member that is read, and of a whole archive.
MAX_MEMBER_SIZE = 10**9
MAX_ARCHIVE_SIZE = 500 * 10**9
#: Bytes that are held while a compressed tar is read up to a model's PAE file.
MAX_BUFFER_SIZE = 256 * 10**6

#: The hidden file that marks a result directory, and so the only one that is listed.
RESULT_INDEX_NAME = ".results.sqlite"

_TOO_DEEP = f"is deeper than the limit of {MAX_DEPTH} levels"
_ARCHIVE_EXTENSION = re.compile(r"(?i)\.(zip|tar(\.(gz|bz2|xz|zst))?|tgz|tbz2?|txz)$")

#: The requested files of one group, or the error that prevents reading them.
FileGroup = list[InputFile] | InputError


def is_archive(name: str) -> bool:
    """Return whether the file `name` has the extension of a zip or tar archive."""
    return _ARCHIVE_EXTENSION.search(name) is not None


def remove_archive_extension(name: str) -> str:
    """Return the file `name` without `.zip`, `.tar.gz` or the like."""
    return _ARCHIVE_EXTENSION.sub("", name)


def _is_hidden(name: str) -> bool:
    """Return whether a path component is a dot file or macOS's resource directory."""
    return (name.startswith(".") and name != RESULT_INDEX_NAME) or name == "__MACOSX"


class FileTree(ABC):
    """The visible files under a root, by relative name with `/` separators.

    Parameters
    ----------
    source : str
        The root as the user gave it, for messages.
    root : str
        The root's absolute path, without an archive's extension. Predictors' job names
        may come from its components.
    """

    def __init__(self, source: str, root: str) -> None:
        self.source = source
        self.root = PurePath(root).as_posix().rstrip("/")
        self.names: list[str] = []
        #: The cause for each entry that cannot be read. A directory's name ends in `/`.
        self.errors: dict[str, str] = {}

    def get_source(self, name: str) -> str:
        """Return the path of the file `name` as messages and tables show it."""
        return str(PurePath(self.source, name))

    @abstractmethod
    def read_groups(
        self, groups: Sequence[Sequence[str]]
    ) -> Iterator[tuple[int, FileGroup]]:
        """Yield the index and the files of each group.

        Parameters
        ----------
        groups : sequence of sequences of str
            Names that are needed together, such as a model's and its PAE file's. They
            are read in this order, except from a compressed tar, whose own order holds.
        """


def _check_file_count(count: int) -> None:
    if count > MAX_FILE_COUNT:
        raise InputError(f"has more files than the limit of {MAX_FILE_COUNT:,}")


class DirectoryTree(FileTree):
    """A directory on disk. Symbolic links are followed, each directory only once.

    Parameters
    ----------
    path : Path
        The directory.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(str(path), os.path.abspath(path))  # noqa: PTH100
        self.path = path
        self._visited_inodes: set[tuple[int, int]] = set()
        self._list_directory("", depth=0)

    def _list_directory(self, prefix: str, depth: int) -> None:
        directory = self.path / prefix
        status = directory.stat()
        if (inode := (status.st_dev, status.st_ino)) in self._visited_inodes:
            return
        self._visited_inodes.add(inode)
        with os.scandir(directory) as scan:
            entries = [entry for entry in scan if not _is_hidden(entry.name)]
        # Links come last, so that a directory is listed under its real name.
        for entry in sorted(entries, key=lambda e: (e.is_symlink(), e.name)):
            name = prefix + entry.name
            if not entry.is_dir():
                self.names.append(name)
                _check_file_count(len(self.names))
            elif depth == MAX_DEPTH:
                self.errors[f"{name}/"] = _TOO_DEEP
            else:
                try:
                    self._list_directory(f"{name}/", depth + 1)
                except OSError as error:
                    self.errors[f"{name}/"] = error.strerror or str(error)

    def read_groups(
        self, groups: Sequence[Sequence[str]]
    ) -> Iterator[tuple[int, FileGroup]]:
        """Yield the index and the paths of each of `groups`."""
        for index, names in enumerate(groups):
            yield index, [self.path / name for name in names]


class ArchiveTree(FileTree):
    """The regular files of an archive. Create it with `open_archive`."""

    def __init__(self, source: str) -> None:
        absolute_path = os.path.abspath(source)  # noqa: PTH100
        super().__init__(source, remove_archive_extension(absolute_path))
        self.sizes: dict[str, int] = {}
        self._member_count = self._total_size = 0

    def _add_member(self, raw_name: str, size: int, is_regular: bool) -> str | None:
        """Check the limits, and return the member's name unless it is skipped."""
        self._member_count += 1
        self._total_size += size
        _check_file_count(self._member_count)
        if self._total_size > MAX_ARCHIVE_SIZE:
            limit = f"{MAX_ARCHIVE_SIZE / 1e9:g} GB"
            raise InputError(f"unpacks to more than the limit of {limit}")
        parts = [part for part in re.split(r"[/\\]", raw_name) if part not in ("", ".")]
        name = "/".join(parts)
        if ".." in parts:
            self.errors[name] = "has a path that leaves the archive, and is not read"
        elif len(parts) > MAX_DEPTH + 1:
            self.errors[name] = _TOO_DEEP
        elif not parts or any(map(_is_hidden, parts)):
            return None
        elif not is_regular:
            self.errors[name] = "is a link or a special file, and is not read"
        else:
            if name not in self.sizes:
                self.names.append(name)
            self.sizes[name] = size
            return name
        return None

    @abstractmethod
    def _read_bytes(self, name: str) -> bytes:
        """Return the unpacked content of the member `name`."""

    def _read_member(self, name: str) -> MemoryFile | InputError:
        source = self.get_source(name)
        try:
            with prefix_errors(source), _translate_archive_errors():
                if (size := self.sizes[name]) > MAX_MEMBER_SIZE:
                    raise InputError(
                        f"unpacks to {size:,} bytes, more than the limit of "
                        f"{MAX_MEMBER_SIZE:,} for an archive member; unpack it first"
                    )
                return MemoryFile(source, self._read_bytes(name))
        except InputError as error:
            return error

    def read_groups(
        self, groups: Sequence[Sequence[str]]
    ) -> Iterator[tuple[int, FileGroup]]:
        """Yield the index and the contents of each of `groups`."""
        for index, names in enumerate(groups):
            yield index, _combine_members(list(map(self._read_member, names)))


def _combine_members(members: Sequence[MemoryFile | InputError]) -> FileGroup:
    errors = (member for member in members if isinstance(member, InputError))
    files: list[InputFile] = [m for m in members if isinstance(m, MemoryFile)]
    return next(errors, files)


class ZipTree(ArchiveTree):
    """A zip archive, which allows random access."""

    def __init__(self, source: str, archive: zipfile.ZipFile) -> None:
        super().__init__(source)
        self._archive = archive
        self._members: dict[str, zipfile.ZipInfo] = {}
        for member in archive.infolist():
            if member.filename.endswith(("/", "\\")):
                continue
            is_regular = not stat.S_ISLNK(member.external_attr >> 16)
            if name := self._add_member(member.filename, member.file_size, is_regular):
                self._members[name] = member

    def _read_bytes(self, name: str) -> bytes:
        if self._members[name].flag_bits & 1:
            raise InputError("is encrypted; unpack the archive first")
        with self._archive.open(self._members[name]) as stream:
            # With a size, zipfile inflates no more than the header declares.
            return stream.read(self.sizes[name] + 1)


class TarTree(ArchiveTree):
    """A tar archive. If it is compressed, seeking backwards restarts decompression."""

    def __init__(
        self, source: str, archive: tarfile.TarFile, stream: IO[bytes]
    ) -> None:
        super().__init__(source)
        self._stream = archive.fileobj
        self._is_compressed = archive.fileobj is not stream
        self._offsets: dict[str, int] = {}
        while member := archive.next():
            # tarfile would keep every header, at about 1 kB each.
            archive.members.clear()  # type: ignore[attr-defined]
            if member.isdir():
                continue
            is_regular = member.isreg() and not member.issparse()
            if name := self._add_member(member.name, member.size, is_regular):
                self._offsets[name] = member.offset_data
        # tarfile takes a damaged or missing header for the end of the archive.
        self._stream.seek(archive.offset)
        if self._stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise InputError(f"is damaged or cut short at byte {archive.offset:,}")

    def _read_bytes(self, name: str) -> bytes:
        self._stream.seek(self._offsets[name])
        return self._stream.read(self.sizes[name])

    def read_groups(
        self, groups: Sequence[Sequence[str]]
    ) -> Iterator[tuple[int, FileGroup]]:
        """Yield the index and the contents of each of `groups`."""
        if not self._is_compressed:
            yield from super().read_groups(groups)
            return
        remaining = dict(enumerate(groups))
        while remaining:
            for index, files in self._read_forwards(remaining):
                del remaining[index]
                yield index, files

    def _read_forwards(
        self, groups: dict[int, Sequence[str]]
    ) -> Iterator[tuple[int, FileGroup]]:
        """Read in one pass, skipping the groups that would overflow the buffer."""
        schedule = sorted(
            (self._offsets[name], index, name)
            for index, names in groups.items()
            for name in names
        )
        buffers: dict[int, dict[str, MemoryFile | InputError]] = {}
        skipped_indices: set[int] = set()
        buffer_size = 0
        for _, index, name in schedule:
            names, size = groups[index], self.sizes[name]
            is_full = bool(buffers) and buffer_size + size > MAX_BUFFER_SIZE
            if index not in buffers and len(names) > 1 and is_full:
                skipped_indices.add(index)
            if index in skipped_indices:
                continue
            buffers.setdefault(index, {})[name] = self._read_member(name)
            buffer_size += size
            if len(buffers[index]) == len(names):
                members = buffers.pop(index)
                buffer_size -= sum(self.sizes[name] for name in names)
                yield index, _combine_members([members[name] for name in names])


@contextmanager
def _translate_archive_errors() -> Iterator[None]:
    try:
        yield
    except InputError, OSError:
        raise
    except Exception as error:  # each decompressor has its own exception class
        cause = str(error).splitlines()[0].rstrip(":") if str(error) else repr(error)
        raise InputError(f"is damaged or cut short: {cause}") from error


@contextmanager
def open_archive(file: InputFile) -> Iterator[ArchiveTree]:
    """Open an archive, and list its members.

    Parameters
    ----------
    file : Path or MemoryFile
        A zip archive, or a tar archive that may be compressed.

    Raises
    ------
    InputError
        If the archive is damaged or exceeds a limit. The message omits its name.
    """
    source = str(file)
    stream = file.open("rb") if isinstance(file, Path) else io.BytesIO(file.data)
    with stream:
        with _translate_archive_errors():
            tree: ArchiveTree
            if source.lower().endswith(".zip"):
                tree = ZipTree(source, zipfile.ZipFile(stream))
            else:
                archive = tarfile.open(fileobj=stream)  # noqa: SIM115
                tree = TarTree(source, archive, stream)
        yield tree
