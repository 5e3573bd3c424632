"""Validating protein sequences and normalising them to upper-case one-letter codes."""

import re

from Bio.Data.IUPACData import protein_letters_3to1_extended

from respre_domain.core.errors import InputError
from respre_domain.core.limits import MAX_LENGTH

GAPS = "-.~"
STOP = "*"
COMPLEX_MESSAGE = (
    "is a complex of several chains; give a separate sequence or alignment for each"
)

_REMOVE_GAPS = str.maketrans("", "", GAPS)
_INVALID_CHARACTER = re.compile(r"[^A-Za-z*.~-]")
#: ColabFold and ESMFold separate chains with a colon, and MODELLER with a slash.
_CHAIN_SEPARATORS = ":/"

#: GenBank and UniProt print residues in blocks of this width.
_BLOCK_WIDTH = 10
#: A run of at least this many capitals is a sequence and not a word.
_MAX_WORD_LENGTH = 20
#: Letters that are common in words and very rare in proteins.
_PROSE_LETTER = re.compile("[BJOUZ]")

_LETTER_BY_CODE = {
    code.upper(): letter for code, letter in protein_letters_3to1_extended.items()
} | {"TER": STOP}
_THREE_LETTER_CODE = re.compile("|".join(_LETTER_BY_CODE))
_NON_LETTERS = re.compile("[^A-Za-z]+")
#: By chance, three-letter codes cover about 1% of a one-letter sequence.
_MIN_CODE_FRACTION = 0.7
_MIN_DISTINCT_CODES = 3
_CODE_SAMPLE_LENGTH = 90

_BASES = "ACGTU"
#: The characters with which RepeatMasker and assemblers mask bases.
_MASK_CHARACTERS = "NX"
_MIN_BASE_FRACTION = 0.9
_MIN_DISTINCT_BASES = 3
_MIN_DNA_LENGTH = 12


def clean_sequence_line(line: str) -> str:
    """Remove spaces and position numbers from a `line` of residues.

    Prose keeps its spaces, so that `check_sequence_characters` rejects it.
    """
    if line.isalpha():
        return line
    words = [word for word in line.split() if not word.isdigit()]
    if len(words) > 1 and _is_prose(words):
        return " ".join(words)
    return "".join(words)


def _is_prose(words: list[str]) -> bool:
    *leading_words, last_word = words
    widths = set(map(len, leading_words))
    if widths == {_BLOCK_WIDTH} and len(last_word) <= _BLOCK_WIDTH:
        return False
    if not "".join(words).isupper():
        return widths != {1} or len(last_word) > 1
    short_words = (word for word in words if 1 < len(word) < _MAX_WORD_LENGTH)
    return any(map(_PROSE_LETTER.search, short_words))


def check_sequence_characters(text: str) -> None:
    """Raise `InputError` unless `text` has only letters, gaps and stops."""
    if (match := _INVALID_CHARACTER.search(text)) is None:
        return
    character, index = match[0], match.start()
    if character in _CHAIN_SEPARATORS:
        raise InputError(COMPLEX_MESSAGE)
    if character == " ":
        excerpt = text[max(index - 15, 0) : index + 25]
        raise InputError(f"has words among its residues: {excerpt!r}")
    raise InputError(f"{character!r} at position {index + 1} is not an amino acid")


def is_three_letter(text: str) -> bool:
    """Return whether `text` starts like `Met-Gln-Ile`, with any case and separator."""
    sample = _NON_LETTERS.sub("", text[:_CODE_SAMPLE_LENGTH]).upper()
    codes = _THREE_LETTER_CODE.findall(sample)
    is_covered = 3 * len(codes) >= _MIN_CODE_FRACTION * len(sample)
    # ALAALA may be six residues, whereas Ala-Ala is unambiguous.
    is_distinct = len(set(codes)) >= _MIN_DISTINCT_CODES or text[:3].istitle()
    return bool(codes) and is_covered and is_distinct


def _translate_three_letter_codes(text: str) -> str:
    if any(separator in text for separator in _CHAIN_SEPARATORS):
        raise InputError(COMPLEX_MESSAGE)
    joined = _NON_LETTERS.sub("", text)
    _check_length(len(joined) // 3)
    codes = [joined[start : start + 3] for start in range(0, len(joined), 3)]
    for number, code in enumerate(codes, 1):
        if code.upper() not in _LETTER_BY_CODE:
            raise InputError(
                f"is in three-letter codes, and code {number}, {code!r}, is not a "
                "standard amino acid; give one-letter codes"
            )
    return "".join(_LETTER_BY_CODE[code.upper()] for code in codes)


def _is_nucleic_acid(sequence: str) -> bool:
    base_counts = [sequence.count(base) for base in _BASES]
    unmasked_count = len(sequence) - sum(map(sequence.count, _MASK_CHARACTERS))
    return (
        len(sequence) >= _MIN_DNA_LENGTH
        and sum(map(bool, base_counts)) >= _MIN_DISTINCT_BASES
        and sum(base_counts) >= _MIN_BASE_FRACTION * unmasked_count
    )


def _check_length(length: int) -> None:
    if length > MAX_LENGTH:
        raise InputError(f"has {length:,} residues; the limit is {MAX_LENGTH:,}")


def parse_protein_sequence(text: str) -> str:
    """Validate a sequence, and convert it to upper-case one-letter codes.

    Parameters
    ----------
    text : str
        One-letter or three-letter codes in any case, with or without gaps.

    Returns
    -------
    str
        The residues without gaps and trailing stops. An internal stop becomes X, which
        preserves the positions of later residues.

    Raises
    ------
    InputError
        If `text` is empty, too long, DNA or RNA, or has an invalid character.
    """
    if is_three_letter(text):
        text = _translate_three_letter_codes(text)
    check_sequence_characters(text)
    ungapped = text.translate(_REMOVE_GAPS).upper()
    sequence = ungapped.rstrip(STOP).replace(STOP, "X")
    if not sequence:
        raise InputError("has no residues")
    if _is_nucleic_acid(sequence):
        raise InputError("is DNA or RNA; translate it to protein first")
    _check_length(len(sequence))
    return sequence
