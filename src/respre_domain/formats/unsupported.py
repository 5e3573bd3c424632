"""Rejecting files in common unsupported formats, with advice on the alternative."""

import re
from codecs import BOM_UTF8

from respre_domain.core.errors import InputError
from respre_domain.formats.text import InputFile, open_file

_SIGNATURE_BYTES = 2048

_TEXT_HINT = "save it as plain text"
_MODEL_HINT = "from a structure predictor's output, give the model (.pdb or .cif)"
_QUERY_HINT = "give the query's sequence or alignment"
_PROBABILITY_HINT = "give contact probabilities, as RR or .npy, or the alignment"

#: Each format's first bytes, after any white space, and the error message.
_MESSAGE_BY_SIGNATURE = {
    # Documents and archives
    rb"PK\x03\x04(?s:.*)(\[Content_Types\]|_rels/|docProps/|opendocument)": (
        f"is a Word, Excel or similar document; {_TEXT_HINT}"
    ),
    rb"\xd0\xcf\x11\xe0": f"is a Word or Excel document; {_TEXT_HINT}",
    rb"\{\\rtf": f"is a rich text (RTF) document; {_TEXT_HINT}",
    rb"%PDF": f"is a PDF document; {_TEXT_HINT}",
    rb"PK\x03\x04(?s:.{26})[\w/]+\.npy": (
        "is a .npz archive; save its contact probabilities alone, as .npy"
    ),
    rb"PK\x03\x04": "is a zip archive; give it as a file named *.zip",
    rb"(?s:.{257})ustar *\x00": "is a tar archive; give it as a file named *.tar",
    rb"\x1f\x8b": "is compressed twice; unpack it first",
    rb"\x80[\x02-\x05]": f"is a Python pickle, which is never loaded; {_MODEL_HINT}",
    rb"FCMP(?s:.*)\x00": "is a Foldcomp file; decompress it with foldcomp first",
    rb"PAR1(?s:.*)\x00": "is a Parquet file; give the alignment as a3m",
    # Failed downloads and structured text
    rb"(?i:(<\?xml.*\s*)?<(!doctype html|html|head|body|pre)\b)": (
        "is a web page (HTML), which a failed download may leave; "
        "give the plain text file"
    ),
    rb"<[?A-Za-z]": "is XML; give FASTA, PDB or mmCIF",
    rb"version https://git-lfs": "is a Git LFS pointer; fetch the file with git lfs",
    rb'\{\s*"|\[\s*[\[{]': f"is JSON; {_MODEL_HINT}, or else the sequence as FASTA",
    rb"(version:.*\s+)?sequences:": "is YAML; give the sequences as FASTA",
    # Other programs' results
    rb"@.*\r?\n[A-Za-z.]+\r?\n(\+|\Z)|@.*\r?\n[A-Za-z]+\Z": (
        "holds sequencing reads (FASTQ); give protein sequences"
    ),
    rb"Query\s.*\s+Match_columns": f"is a list of HH-suite hits (hhr); {_QUERY_HINT}",
    rb"HHsearch \d|HMMER\d": f"is a profile HMM; {_QUERY_HINT}",
    rb"Last position-specific": f"is a PSI-BLAST profile; {_QUERY_HINT}",
    rb"(# )?(PSI)?BLAST[PNX]? \d|# (jackhmmer|phmmer|hmmsearch|hmmscan) ::": (
        f"is the report of a search; {_QUERY_HINT}"
    ),
    rb"\S+\t\S+\t[\d.]+(\t\d+){7}\t": f"is a table of search hits; {_QUERY_HINT}",
    rb"(?i:#NEXUS|#MEGA\b)": "is a NEXUS or MEGA file; save it as aligned FASTA",
    rb"##gff-version": "is a GFF annotation; give its proteins as FASTA",
    # CCMpred's and GREMLIN's matrices: a line of more numbers than any RR row has.
    rb"(#.*\s+)*+,?((?:[-+]?\d[\d.eE+-]*+|nan)[ \t,;]++){14}": (
        f"is a matrix of scores, such as CCMpred's; {_PROBABILITY_HINT}"
    ),
    # The lists of plmc and FreeContact, of EVcouplings, and of GREMLIN.
    rb"\d+ +[A-Z-] +\d+ +[A-Z-] |i,(j,)?A_i,|i\s+j\s+i_id\s": (
        f"is a list of coupling scores; {_PROBABILITY_HINT}"
    ),
    rb"(?s:.*)[\x02-\x08\x0e-\x19]": "is a binary file of an unknown type",
}
_PATTERNS = {
    re.compile(pattern): message for pattern, message in _MESSAGE_BY_SIGNATURE.items()
}


def read_signature(file: InputFile) -> bytes:
    """Return the first 2,048 decompressed bytes of `file`, to identify its format."""
    with open_file(file, "rb") as stream:
        return bytes(stream.read(_SIGNATURE_BYTES))


def check_supported(signature: bytes) -> None:
    """Raise `InputError` if a file's `signature` is that of an unsupported format."""
    content = signature.removeprefix(BOM_UTF8).lstrip()
    if not content and len(signature) < _SIGNATURE_BYTES:
        raise InputError("is empty")
    for pattern, message in _PATTERNS.items():
        if pattern.match(content):
            raise InputError(message)
