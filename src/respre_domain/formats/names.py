"""Safe file names for chain ids that may hold any character."""

import hashlib
import re

MAX_STEM_LENGTH = 100
_UNSAFE_CHARACTER = re.compile(r"^[.-]|[^A-Za-z0-9._-]")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def list_file_stems(chain_id: str) -> list[str]:
    """List the stems that the files of `chain_id` may have, the preferred first.

    An id that is safe on every system is its own stem. Otherwise, or where another id
    differs from it in case alone, a digest makes it unique: `sp|P04637|P53_HUMAN`
    becomes `sp_P04637_P53_HUMAN-` and eight digits.
    """
    cleaned = _UNSAFE_CHARACTER.sub("_", chain_id)[:MAX_STEM_LENGTH]
    digest = hashlib.sha256(chain_id.encode()).hexdigest()[:8]
    with_digest = f"{cleaned.replace('.', '_')}-{digest}"
    is_safe = cleaned and cleaned == chain_id and not _WINDOWS_DEVICE.fullmatch(cleaned)
    return [chain_id, with_digest] if is_safe else [with_digest]
