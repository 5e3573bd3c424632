"""Fixtures that write an input file and read it."""

import logging

import pytest

from respre_domain import InputError
from respre_domain.core.options import ReaderOptions
from respre_domain.formats.readers.inputs import InputReader


@pytest.fixture
def read_content(tmp_path):
    """Write text or bytes to a file, and return the targets and errors read from it."""

    def read_file(name, content, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(InputReader(ReaderOptions(**options)).read_file(path))

    return read_file


@pytest.fixture
def read_error(read_content):
    """Return the one-line error message with which a whole file is rejected."""

    def read_message(name, content, **options):
        (error,) = read_content(name, content, **options)
        assert isinstance(error, InputError)
        assert name in str(error)
        assert "\n" not in str(error)
        return str(error)

    return read_message


@pytest.fixture
def reader_log(caplog, monkeypatch):
    """Capture the readers' log, whether or not a command has configured logging."""
    logger = logging.getLogger("respre_domain.formats")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    caplog.set_level("INFO", logger.name)
    return caplog
