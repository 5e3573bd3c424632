"""Unsupported formats, and inputs that exceed a size limit."""

import gzip
import io
import pickle
import tarfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import make_random_sequence

from respre_domain.core.limits import MAX_LINE
from respre_domain.core.options import ReaderOptions
from respre_domain.formats.readers.inputs import (
    STDIN,
    InputReader,
)

SEQUENCE = make_random_sequence(60)
FASTA = f">a\n{SEQUENCE}\n"
SCORES = np.random.default_rng(0).random((20, 20))


def capture_bytes(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def make_zip(member):
    def write(buffer):
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(member, FASTA)

    return capture_bytes(write)


UNSUPPORTED = {
    "Word, Excel": make_zip("[Content_Types].xml"),
    "Word or Excel": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
    "zip archive": make_zip("a.fasta"),
    ".npz archive": capture_bytes(lambda buffer: np.savez(buffer, dist=SCORES)),
    "tar archive": tarfile.TarInfo("a.fasta").tobuf(),
    "compressed twice": gzip.compress(gzip.compress(FASTA.encode())),
    "RTF": "{\\rtf1\\ansi " + FASTA,
    "PDF": "%PDF-1.7\n",
    "pickle": pickle.dumps({"plddt": [90.0]}),
    "web page": "\n<!DOCTYPE html>\n<html><body>404 Not Found</body></html>",
    "XML": '<?xml version="1.0"?><Error><Code>NoSuchKey</Code></Error>',
    "Git LFS": "version https://git-lfs.github.com/spec/v1\n",
    "give the model": '[{"predicted_aligned_error": [[0, 2], [2, 0]]}]',
    "is JSON": '{\n  "name": "job",\n  "sequences": []\n}',
    "YAML": "version: 1\nsequences:\n  - protein:\n",
    "FASTQ": "@read1\nACGTTGCA\n+\nIIIIIIII\n",
    "hhr": "Query         a\nMatch_columns 60\n",
    "profile HMM": "HMMER3/f [3.4 | Aug 2023]\nNAME  a\n",
    "report of a search": "BLASTP 2.15.0+\n",
    "table of search hits": "a\tb\t35.2\t60\t30\t1\t1\t60\t3\t62\t1e-9\t55\n",
    "NEXUS": "#NEXUS\nbegin data;\n",
    "matrix of scores": capture_bytes(lambda buffer: np.savetxt(buffer, SCORES)),
    "such as CCMpred's": "\n".join(["0,1" + ",0" * 18] * 20),
    "list of coupling scores": "1 M 2 K 0 0.31\n1 M 3 V 0 -0.02\n",
    "coupling scores; give": "i\tj\ti_id\tj_id\tr_sco\ts_sco\tprob\n",
    "binary file": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\x08\x02",
    "is empty": " \n",
}


@pytest.mark.parametrize("name", ["x.txt", "x.fasta", "x.a3m", "x.pdb", "x.rr"])
@pytest.mark.parametrize("cause", UNSUPPORTED)
def test_unsupported_format_is_identified_under_any_extension(read_error, name, cause):
    assert cause in read_error(name, UNSUPPORTED[cause])


@pytest.mark.parametrize("name", ["x.fa", "x.a3m", "x.rr", "x.tsv"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_is_identified(read_error, name, encoding):
    assert "is UTF-16" in read_error(name, FASTA.encode(encoding))


def test_unknown_format_is_quoted(read_error):
    assert "no supported format: it starts '(a,b);'" in read_error("x.nwk", "(a,b);")


#: Each file's prefix, and the text that is repeated after it.
OVERSIZE_FILES = {
    "wrapped.fa": (">a\n", f"{SEQUENCE}\n"),
    "line.fa": (">a\n", SEQUENCE),
    "bare.txt": (
        "",
        "".join(f"{make_random_sequence(60, seed)}\n" for seed in range(9)),
    ),
    "nul.fa": (">a\n", "\0"),
    "deep.a3m": ("", f">a\n{SEQUENCE * 70}\n"),
    "deep.sto": ("# STOCKHOLM 1.0\n", f"a {SEQUENCE * 70}\n"),
    "long.aln": ("CLUSTAL W\n\n", f"a {SEQUENCE}\nb {SEQUENCE}\n\n"),
    "long.phy": ("1 99999999\na         ", f"{SEQUENCE}\n"),
    "long.gp": ("LOCUS       a 99999999 aa\nORIGIN\n", f"{SEQUENCE}\n"),
    "sequence.rr": ("PFRMAT RR\n", f"{SEQUENCE}\n"),
    "pairs.rr": ("", "1 5000 0.5\n"),
    "line.tsv": ("id\tsequence\na\t", SEQUENCE),
}


@pytest.mark.parametrize("name", OVERSIZE_FILES)
def test_reading_stops_at_the_limit(read_error, name):
    """The gzip stream is truncated, so reading to its end would give another error."""
    start, unit = OVERSIZE_FILES[name]
    text = start + unit * (int(1.2 * MAX_LINE) // len(unit))
    archive = gzip.compress(text.encode(), compresslevel=1)[:-8]
    assert "limit" in read_error(f"{name}.gz", archive)


def test_oversize_pipe_is_not_read_to_its_end(monkeypatch):
    class Pipe(io.BytesIO):
        def close(self):
            self.unread = len(self.read())

    pipe = Pipe(b">chr1\n" + b"ACGT" * MAX_LINE)
    monkeypatch.setattr("sys.stdin", SimpleNamespace(buffer=pipe))
    (error,) = InputReader(ReaderOptions()).read_file(Path(STDIN))
    assert "limit" in str(error)
    assert pipe.unread > 0


def test_oversize_array_is_rejected_by_its_header(read_error):
    header = {"descr": "<f8", "fortran_order": False, "shape": (50_000, 50_000)}
    content = capture_bytes(
        lambda file: np.lib.format.write_array_header_1_0(file, header)
    )
    assert "limit for a contact map" in read_error("x.npy", content)
