"""The SQLite index of a result directory, and the allocation of unique chain ids.

The index records each chain's result, the input and settings that produced it, and the
digest of each saved file.
"""

import json
import logging
import os
import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from respre_domain.core.domains import Domains
from respre_domain.core.errors import InputError
from respre_domain.core.regions import DOMAIN, partition_chain
from respre_domain.core.target import Target
from respre_domain.formats.writers.summary import ChainSummary

logger = logging.getLogger(__name__)

FORMAT_VERSION = 3
#: The owner id of the files that cover all chains, such as `domains.tsv`.
DIRECTORY_OWNER = ""
#: SQLite's VFS without file locks. Its default VFS calls `fcntl` even in exclusive
#: mode, which some cluster file systems lack, and the caller holds its own lock.
_UNLOCKED_VFS = "win32-none" if os.name == "nt" else "unix-none"

_VERSION_2_SCHEMA = (
    """CREATE TABLE chains (
        id TEXT PRIMARY KEY, stem TEXT UNIQUE COLLATE NOCASE,
        given_id TEXT, source BLOB, sequence_md5 TEXT, content TEXT,
        settings TEXT, kinds TEXT, summary TEXT
    )""",
    "CREATE INDEX chains_by_source ON chains (given_id, source, sequence_md5)",
    "CREATE INDEX chains_by_content ON chains (given_id, content)",
    "CREATE TABLE files (name TEXT PRIMARY KEY, id TEXT, kind TEXT, digest TEXT)",
    "CREATE INDEX files_by_owner ON files (id)",
)
#: Version 3 adds the file stem of each complex, under the id of its first chain.
_VERSION_3_SCHEMA = (
    "CREATE TABLE complexes (id TEXT PRIMARY KEY, stem TEXT UNIQUE COLLATE NOCASE)"
)


class InputIdentity(NamedTuple):
    """The values that distinguish two inputs with the same id."""

    #: The id in the input, before any `_2` suffix.
    input_id: str
    #: The resolved path of the input file. None for a pipe or a Python object.
    source: bytes | None
    sequence_md5: str
    #: `Target.digest()`. None in a result of format version 1.
    content_digest: str | None


class StoredChain(NamedTuple):
    """A row of the `chains` table."""

    id: str
    #: The start of the names of the chain's files.
    stem: str
    identity: InputIdentity
    #: The digests of the run's provenance, the model and the complex, concatenated.
    settings_digest: str
    #: The output types that were requested with this result.
    output_types: frozenset[str]
    summary: ChainSummary


class StoredFile(NamedTuple):
    """A row of the `files` table."""

    name: str
    output_type: str
    #: SHA-256 of the content as written. None where format version 1 kept none.
    digest: str | None


class ResultIndex:
    """The index file, migrated to `FORMAT_VERSION`. Changes persist on `commit`.

    Parameters
    ----------
    path : Path
        The SQLite file, created if missing. The caller must hold the directory's lock.
    """

    def __init__(self, path: Path) -> None:
        uri = f"{_make_uri(path)}?vfs={_UNLOCKED_VFS}"
        self.connection = sqlite3.connect(uri, uri=True)
        self.execute = self.connection.execute
        try:
            self._initialize(path)
        except BaseException:
            self.close()
            raise

    def _initialize(self, path: Path) -> None:
        # In exclusive mode the write-ahead log needs no shared memory, which network
        # file systems and `_UNLOCKED_VFS` lack.
        self.execute("PRAGMA locking_mode = EXCLUSIVE")
        (version,) = self.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path.parent}: result directory format version {version} needs a "
                f"newer respre-domain; this release reads up to {FORMAT_VERSION}"
            )
        # With a write-ahead log, a commit survives a kill without an fsync.
        self.execute("PRAGMA journal_mode = WAL")
        self.execute("PRAGMA synchronous = NORMAL")
        if version < FORMAT_VERSION:
            self.execute("BEGIN")
            if version == 0:
                self._create_version_2_tables()
            elif version == 1:
                self._migrate_version_1()
            self.execute(_VERSION_3_SCHEMA)
            self.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            self.commit()

    def _create_version_2_tables(self) -> None:
        for statement in _VERSION_2_SCHEMA:
            self.execute(statement)

    def _migrate_version_1(self) -> None:
        """Convert version 1, which stored neither sequences nor source paths."""
        self.execute("ALTER TABLE chains RENAME TO old_chains")
        self.execute("ALTER TABLE files RENAME TO old_files")
        self._create_version_2_tables()
        finished_chains = self.execute(
            "SELECT id, stem, kinds, row, positions FROM old_chains "
            "WHERE row NOT NULL ORDER BY rowid"
        )
        for chain_id, stem, type_names, row, positions in finished_chains:
            summary = _convert_version_1_summary(json.loads(row), positions)
            identity = InputIdentity(chain_id, None, summary.row["sequence_md5"], None)
            types = frozenset(type_names.split())
            self.put_chain(StoredChain(chain_id, stem, identity, "", types, summary))
        # The report looks up plots by output type. No other old file's type is read.
        self.execute(
            "INSERT INTO files "
            "SELECT name, id, CASE WHEN name LIKE '%.png' THEN 'plot' ELSE '' END, "
            "digest FROM old_files WHERE id = ? OR id IN (SELECT id FROM chains)",
            (DIRECTORY_OWNER,),
        )
        self.execute("DROP TABLE old_chains")
        self.execute("DROP TABLE old_files")

    def commit(self) -> None:
        """Commit the current transaction."""
        self.connection.commit()

    def close(self) -> None:
        """Close the file, discarding uncommitted changes."""
        self.connection.close()

    def find_chain_ids(self, identity: InputIdentity) -> Iterator[str]:
        """Yield the ids of the stored chains that are the same input, best match first.

        Parameters
        ----------
        identity : InputIdentity
            The input. A match has its `input_id`, and either its source and sequence
            (the file may have been edited) or its content (it may have been moved).
        """
        same_file = self.execute(
            "SELECT id FROM chains WHERE given_id = ? AND source = ? "
            "AND sequence_md5 = ? ORDER BY content = ? DESC, rowid",
            identity,
        )
        yield from (chain_id for (chain_id,) in same_file.fetchall())
        same_content = self.execute(
            "SELECT id FROM chains WHERE given_id = ? AND content = ? ORDER BY rowid",
            (identity.input_id, identity.content_digest),
        )
        yield from (chain_id for (chain_id,) in same_content.fetchall())

    def has_stem(self, stem: str) -> bool:
        """Return whether a chain or a complex uses the file `stem`, ignoring case."""
        query = (
            "SELECT 1 FROM chains WHERE stem = :stem "
            "UNION ALL SELECT 1 FROM complexes WHERE stem = :stem"
        )
        return self.execute(query, {"stem": stem}).fetchone() is not None

    def get_complex_stem(self, chain_id: str) -> str | None:
        """Return the file stem of the complex whose first chain is `chain_id`."""
        query = "SELECT stem FROM complexes WHERE id = ?"
        return next((stem for (stem,) in self.execute(query, (chain_id,))), None)

    def put_complex_stem(self, chain_id: str, stem: str) -> None:
        """Reserve the file `stem` for the complex whose first chain is `chain_id`."""
        self.execute("REPLACE INTO complexes VALUES (?, ?)", (chain_id, stem))

    def get_chain(self, chain_id: str) -> StoredChain | None:
        """Return the stored chain with the id `chain_id`, or None."""
        cursor = self.execute("SELECT * FROM chains WHERE id = ?", (chain_id,))
        if (cells := cursor.fetchone()) is None:
            return None
        _, stem, *identity, settings_digest, type_names, summary = cells
        return StoredChain(
            chain_id,
            stem,
            InputIdentity(*identity),
            settings_digest,
            frozenset(type_names.split()),
            ChainSummary.from_json(summary),
        )

    def iterate_summaries(self) -> Iterator[ChainSummary]:
        """Yield every chain's result, in order of first insertion."""
        for (text,) in self.execute("SELECT summary FROM chains ORDER BY rowid"):
            yield ChainSummary.from_json(text)

    def put_chain(self, chain: StoredChain) -> None:
        """Insert `chain`, or replace the row with its id, keeping that row's order."""
        type_names = " ".join(sorted(chain.output_types))
        cells = (chain.id, chain.stem, *chain.identity, chain.settings_digest)
        self.execute(
            "REPLACE INTO chains (rowid, id, stem, given_id, source, sequence_md5, "
            "content, settings, kinds, summary) "
            "VALUES ((SELECT rowid FROM chains WHERE id = ?), ?,?,?,?,?,?,?,?,?)",
            (chain.id, *cells, type_names, json.dumps(chain.summary)),
        )

    def get_files(self, owner_id: str) -> list[StoredFile]:
        """Return the files of `owner_id`: a chain id or `DIRECTORY_OWNER`."""
        query = "SELECT name, kind, digest FROM files WHERE id = ?"
        return [StoredFile(*cells) for cells in self.execute(query, (owner_id,))]

    def put_files(self, owner_id: str, files: Iterable[StoredFile]) -> None:
        """Replace the recorded files of `owner_id` with `files`."""
        self.execute("DELETE FROM files WHERE id = ?", (owner_id,))
        self.connection.executemany(
            "REPLACE INTO files (id, name, kind, digest) VALUES (?, ?, ?, ?)",
            [(owner_id, *file) for file in files],
        )


def read_file_names(path: Path) -> list[str]:
    """Return the file names in the index at `path`, without locking or changing it."""
    uri = f"{_make_uri(path)}?immutable=1"
    with closing(sqlite3.connect(uri, uri=True)) as connection:
        # After a kill, the tables may exist only in the log, which this does not read.
        if not connection.execute("PRAGMA table_info(files)").fetchone():
            return []
        return [name for (name,) in connection.execute("SELECT name FROM files")]


def _make_uri(path: Path) -> str:
    """Return a `file:` URI with an empty authority: SQLite rejects a UNC host there."""
    return re.sub("^file://(?!/)", "file:////", path.absolute().as_uri())


def _convert_version_1_summary(row: dict[str, str], positions: str) -> ChainSummary:
    """Rebuild the regions. Version 1 kept author numbers only in `row["chopping"]`."""
    regions = partition_chain(Domains.parse(positions, int(row["nres"])))
    if "author_numbers" in row["flags"]:
        choppings = iter(row["chopping"].split(","))
        regions = [
            region._replace(chopping=next(choppings) if region.kind == DOMAIN else "")
            for region in regions
        ]
    return ChainSummary(row, regions, sequence="")


class ChainTask(NamedTuple):
    """A target under its unique id. The other fields are set only with an index."""

    target: Target
    identity: InputIdentity | None
    #: The digest of the model that predicts the chain.
    model_digest: str = ""
    #: The digest of all chains of the target's complex. Empty for a single chain.
    complex_digest: str = ""


class ChainIdAllocator:
    """Assigns unique chain ids: a duplicate becomes `id_2`, `id_3` and so on.

    Parameters
    ----------
    index : ResultIndex, optional
        The result directory's index. An input stored there gets its stored id.
    """

    def __init__(self, index: ResultIndex | None = None) -> None:
        self.index = index
        self.used_ids: set[str] = set()
        #: For each duplicated id, the number of suffixes tried so far.
        self.suffix_counts: Counter[str] = Counter()

    def assign_id(self, target: Target) -> ChainTask:
        """Return a task for `target`, under an id that no other chain has."""
        identity = _identify_input(target) if self.index else None
        chain_id = self._find_stored_id(target, identity) or self._find_unused_id(
            target
        )
        self.used_ids.add(chain_id)
        if chain_id == target.id:
            return ChainTask(target, identity)
        if chain_id not in _remove_directory_prefixes(target):
            prefix = f"{target.source}: " if target.source else ""
            message = "%sthe id %s is taken, so this chain is %s"
            logger.warning(message, prefix, target.id, chain_id)
        return ChainTask(replace(target, id=chain_id), identity)

    def _find_stored_id(
        self, target: Target, identity: InputIdentity | None
    ) -> str | None:
        if self.index is None or identity is None:
            return None
        stored_ids = (
            chain_id
            for input_id in (target.id, *_remove_directory_prefixes(target))
            for chain_id in self.index.find_chain_ids(
                identity._replace(input_id=input_id)
            )
        )
        return next(filterfalse(self.used_ids.__contains__, stored_ids), None)

    def _find_unused_id(self, target: Target) -> str:
        chain_id = target.id
        while not self._is_available(chain_id, target):
            self.suffix_counts[target.id] += 1
            chain_id = f"{target.id}_{self.suffix_counts[target.id] + 1}"
        return chain_id

    def _is_available(self, chain_id: str, target: Target) -> bool:
        if chain_id in self.used_ids:
            return False
        stored = self.index.get_chain(chain_id) if self.index else None
        if stored is None:
            return True
        # Format version 1 identified an input by its sequence alone.
        is_version_1 = stored.identity.content_digest is None
        return is_version_1 and stored.identity.sequence_md5 == target.sequence_md5


def _remove_directory_prefixes(target: Target) -> list[str]:
    """Return the ids that a structure may have had before a namesake appeared.

    `a/x.pdb` has the id `x` until `b/x.pdb` is added, and `a_x` from then on.
    """
    if target.structure is None:
        return []
    directories = f"_{'_'.join(Path(target.source).parts[:-1])}_"
    ends = (match.end() for match in re.finditer("_", target.id))
    return [target.id[end:] for end in ends if f"_{target.id[:end]}" in directories]


def _identify_input(target: Target) -> InputIdentity:
    path, source = Path(target.source), None
    # An archive member's path continues the archive's. Unlike Path.is_file,
    # os.path.isfile accepts a name that is too long for the file system.
    if any(map(os.path.isfile, (path, *path.parents))):
        source = os.fsencode(path.resolve())
    return InputIdentity(target.id, source, target.sequence_md5, target.digest())
