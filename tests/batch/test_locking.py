"""A result directory works on file systems without `fcntl` or `flock` locks."""

import errno
import fcntl
import os
import subprocess
import sys

import pytest
from helpers import parse_tsv, write_contact_maps

from respre_domain.batch.result_directory import (
    RESULT_INDEX_NAME,
    open_result_directory,
)

#: Holds a POSIX lock on a whole file. Any lock that SQLite requests on it then fails.
LOCK_HOLDER = """
import fcntl, sys
file = open(sys.argv[1], "a")
fcntl.lockf(file, fcntl.LOCK_EX)
print(flush=True)
sys.stdin.read()
"""


def test_the_index_takes_no_fcntl_lock(cli, tmp_path):
    output_directory = tmp_path / "a b?c#d%41"
    output_directory.mkdir()
    maps = write_contact_maps(tmp_path / "in", 2)
    arguments = ("predict", maps, "--method", "fupred", "-o", output_directory)
    command = [sys.executable, "-c", LOCK_HOLDER, output_directory / RESULT_INDEX_NAME]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as holder:
        holder.stdout.readline()
        status, table, _ = cli(*arguments)
        assert (status, len(parse_tsv(table))) == (0, 2)
        assert cli(*arguments) == (0, table, "")
    assert (output_directory / RESULT_INDEX_NAME).stat().st_size > 0


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_marker_file_replaces_an_unsupported_flock(cli, tmp_path, monkeypatch, code):
    def raise_unsupported(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", raise_unsupported)
    maps, output_directory = write_contact_maps(tmp_path / "in", 1), tmp_path / "out"
    arguments = ("predict", maps, "--method", "fupred", "-o", output_directory)
    with open_result_directory(output_directory, [], [], {}):
        assert "another run is writing" in cli(*arguments)[2]
    for _ in range(2):
        status, table, messages = cli(*arguments)
        assert (status, len(parse_tsv(table)), messages) == (0, 1, "")
