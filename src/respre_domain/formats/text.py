"""Opening and decoding input files, on disk or in memory, and naming them in errors."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path, PurePath
from typing import IO, Any

from xopen import xopen

from respre_domain.core.errors import InputError
from respre_domain.core.limits import MAX_LINE

COMPRESSED_EXTENSIONS = (".gz", ".bgz", ".bz2", ".xz", ".zst")

_HEAD_LINE_COUNT = 1000
_CHUNK_SIZE = 1 << 16
#: UTF-16 decoded as UTF-8: an invalid byte-order mark, or NUL in every second byte.
_UTF16 = re.compile("\ufffd{2}.?\0|\0?([^\0]\0){4}", re.DOTALL)


@dataclass(frozen=True)
class MemoryFile:
    """A file that is held in memory, such as a member of an archive.

    Attributes
    ----------
    name : str
        The path to show in messages. Its extension is used as a real file's is.
    data : bytes
        The content, which may be compressed.
    """

    name: str
    data: bytes = field(repr=False)

    def __str__(self) -> str:
        return self.name


#: What every reader accepts.
type InputFile = Path | MemoryFile


class SizeLimitError(InputError):
    """A line or a record exceeds `MAX_LINE`, so the rest of the file is not read."""


def split_file_name(file: InputFile) -> tuple[str, str]:
    """Return the stem and lower-case extension of `file`, ignoring compression."""
    path: PurePath = file if isinstance(file, Path) else PurePath(file.name)
    if path.suffix.lower() in COMPRESSED_EXTENSIONS:
        path = PurePath(path.stem)
    return path.stem, path.suffix.lower()


@contextmanager
def open_file(file: InputFile, mode: Any, **options: Any) -> Iterator[IO[Any]]:
    """Open a file, and decompress it if necessary.

    Parameters
    ----------
    file : Path or MemoryFile
        The file.
    mode : str
        "rb" or "rt".
    **options
        Text options of `open`, such as `encoding`.

    Raises
    ------
    InputError
        For any exception in the `with` block, other than an `OSError`.
    """
    # The path is made absolute because xopen treats `-` as standard input.
    source = io.BytesIO(file.data) if isinstance(file, MemoryFile) else file.absolute()
    try:
        # threads=0 prevents xopen from starting a subprocess.
        with xopen(source, mode, threads=0, **options) as stream:
            yield stream
    except InputError, OSError:
        raise
    except Exception as error:  # each decompressor raises a different class
        raise InputError(f"is damaged or cut short: {error}") from error


def read_bytes(file: InputFile, max_bytes: int) -> bytes:
    """Read and decompress `file`. Raise `InputError` if it exceeds `max_bytes`."""
    buffer = io.BytesIO()
    with open_file(file, "rb") as stream:
        while chunk := stream.read(_CHUNK_SIZE):
            buffer.write(chunk)
            if buffer.tell() > max_bytes:
                raise InputError(f"exceeds the limit of {max_bytes // 10**6} MB")
    return buffer.getvalue()


def read_chunks(file: InputFile) -> Iterator[str]:
    """Yield the UTF-8 text of `file` in bounded chunks, with universal newlines."""
    with open_file(file, "rt", encoding="utf-8-sig", errors="replace") as stream:
        chunk = stream.read(_CHUNK_SIZE)
        if _UTF16.match(chunk):
            raise InputError("is UTF-16 text; save it as UTF-8")
        while chunk:
            yield chunk
            chunk = stream.read(_CHUNK_SIZE)


def read_lines(file: InputFile, nul_replacement: str = "") -> Iterator[str]:
    """Yield each line without trailing white space or byte-order marks.

    Parameters
    ----------
    file : Path or MemoryFile
        The file, which may be compressed.
    nul_replacement : str
        Replaces each NUL byte. MMseqs2 terminates its entries with one.

    Raises
    ------
    SizeLimitError
        If a line exceeds `MAX_LINE` characters.
    """
    partial_line, partial_size = "", 0
    for chunk in read_chunks(file):
        partial_size = 0 if "\n" in chunk else partial_size + len(chunk)
        if partial_size > MAX_LINE:
            raise SizeLimitError(
                f"has a line past the limit of {MAX_LINE:,} characters"
            )
        text = partial_line + chunk.replace("\0", nul_replacement).replace("\ufeff", "")
        *lines, partial_line = text.replace("\N{NO-BREAK SPACE}", " ").split("\n")
        yield from map(str.rstrip, lines)
    if partial_line:
        yield partial_line.rstrip()


def read_nonblank_lines(file: InputFile) -> Iterator[str]:
    """Yield each non-blank line of `file`, stripped of white space at both ends."""
    return filter(None, map(str.lstrip, read_lines(file)))


def read_head(file: InputFile) -> list[str]:
    """Return up to the first 1,000 non-blank lines of `file`, in bounded memory."""
    head, size = [], 0
    for line in islice(read_nonblank_lines(file), _HEAD_LINE_COUNT):
        head.append(line)
        size += len(line)
        if size > MAX_LINE:
            break
    return head


@contextmanager
def prefix_errors(subject: object) -> Iterator[None]:
    """Re-raise an `InputError` or `OSError` as an `InputError` that names `subject`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error
    except OSError as error:
        raise InputError(f"{subject}: {error.strerror or error}") from error
