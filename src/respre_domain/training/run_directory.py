"""The files of a training run: locking, resuming, and publishing the model."""

import filecmp
import itertools
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import filelock
import yaml
from omegaconf import DictConfig, OmegaConf

from respre_domain.core.errors import InputError
from respre_domain.core.files import write_atomically
from respre_domain.inference.metadata import METADATA_FILE
from respre_domain.networks.checkpoint import build_network
from respre_domain.training.run_hash import get_hashed_settings
from respre_domain.training.settings import to_paths

#: Version 1 has `run-id` in place of `run.json`. Versions 1 and 2 use other hashes, so
#: they are migrated by comparing their `config.yaml`.
FORMAT_VERSION = 3
NETWORK_FILE = "model.safetensors"
#: The digits of a run hash in directory names and messages.
HASH_DIGITS = 8


@dataclass(frozen=True)
class RunDirectory:
    """The directory of one training run, which ends as a model directory."""

    path: Path

    @property
    def network_file(self) -> Path:
        """The published network. It is written last, after its `model.json`."""
        return self.path / NETWORK_FILE

    @property
    def candidate_file(self) -> Path:
        """The best network, which is calibrated here before it is published."""
        return self.path / "candidate" / NETWORK_FILE

    @property
    def last_checkpoint(self) -> Path:
        """The Lightning checkpoint that the run resumes from."""
        return self.path / "last.ckpt"

    @property
    def config_file(self) -> Path:
        """The config of the latest command."""
        return self.path / "config.yaml"

    @property
    def validation_manifest(self) -> Path:
        """All validation rows."""
        return self.path / "validation-rows.tsv"

    @property
    def calibration_manifest(self) -> Path:
        """The validation rows without a relative among the training rows."""
        return self.path / "calibration-rows.tsv"

    @property
    def state_file(self) -> Path:
        """The format version, the run hash and the logger's run id."""
        return self.path / "run.json"

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude other runs. The lock is released even if the process is killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".train.lock", timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout as error:
            raise InputError(
                f"another run is training in {self.path}; wait for it, or set out= to "
                "a new directory"
            ) from error
        try:
            yield
        finally:
            lock.release()

    def read_config(self) -> DictConfig:
        """Read `config.yaml`, and migrate it if an earlier release wrote it."""
        try:
            config: Any = OmegaConf.create(self.config_file.read_text("utf-8"))
            if "_target_" not in config.model:
                # Version 1 has no `data.scheme`, and trained such rows as CATH.
                config.data.setdefault("scheme", "cath")
                config.logger.save_dir = "${out}"
                if config.init is not None:
                    del config["model"]
                else:
                    # Later settings take the values that keep the old architecture.
                    settings = dict(config.model)
                    network = build_network(settings.pop("kind"), **settings)
                    config.model.update(asdict(network.settings))
        except (
            OSError,
            yaml.YAMLError,
            AttributeError,
            TypeError,
            ValueError,
        ) as error:
            raise InputError(
                f"cannot resume {self.path}: config.yaml is missing or is not the "
                "config of a training run"
            ) from error
        return config

    def assign_to_run(self, config: DictConfig, run_hash: str) -> str:
        """Assign the directory to a run, unless that would overwrite other work.

        Parameters
        ----------
        config : DictConfig
            The run's config.
        run_hash : str
            Its hash, from `compute_run_hash`.

        Returns
        -------
        str
            The run id for the logger, which is the same each time the run resumes.
        """
        state = self._read_state()
        if not self.last_checkpoint.exists():
            self._check_overwrites(is_run=state is not None)
            for name in ("candidate", "checkpoints") if state else ():
                shutil.rmtree(self.path / name, ignore_errors=True)
            if state is not None and state["identity"] != run_hash:
                state = None
        elif state is None or state["identity"] != run_hash:
            self._check_migration(state, config, run_hash)
        logger_id = (state and state["logger_id"]) or uuid.uuid4().hex[:12]
        state = {
            "format_version": FORMAT_VERSION,
            "identity": run_hash,
            "logger_id": logger_id,
        }
        write_text_atomically(self.state_file, json.dumps(state, indent=1) + "\n")
        return logger_id

    def _read_state(self) -> dict[str, Any] | None:
        if not self.state_file.exists():
            if (self.path / "run-id").exists():
                return {"format_version": 1, "identity": "", "logger_id": None}
            return None
        try:
            state = json.loads(self.state_file.read_bytes())
            if (version := state["format_version"]) > FORMAT_VERSION:
                raise InputError(
                    f"{self.path} has format version {version} > {FORMAT_VERSION}, "
                    "and needs a newer respre-domain"
                )
            return {
                key: state[key] for key in ("format_version", "identity", "logger_id")
            }
        except (json.JSONDecodeError, KeyError, TypeError) as error:
            raise InputError(
                f"{self.state_file} was not written by a training run; set out= to a "
                "new directory"
            ) from error

    def _check_migration(
        self, state: dict[str, Any] | None, config: DictConfig, run_hash: str
    ) -> None:
        """Raise `InputError` unless an earlier release saved this very run."""
        advice = f"Set out= to a new directory, or continue with resume={self.path}"
        if state is None:
            raise InputError(
                f"Cannot resume {self.path}: it has last.ckpt but no run.json. Set "
                "out= to a new directory"
            )
        is_current = state["format_version"] == FORMAT_VERSION
        saved, current = (
            get_hashed_settings(source)
            | ({} if is_current else _get_input_names(source))
            for source in (self.read_config(), config)
        )
        differences = [
            f"{key} {value} != {current.get(key)}"
            for key, value in saved.items()
            if value != current.get(key)
        ]
        if differences:
            raise InputError(
                f"Cannot resume {self.path}: {', '.join(differences)}. {advice}"
            )
        if is_current:
            raise InputError(
                f"Cannot resume {self.path}: run hash "
                f"{state['identity'][:HASH_DIGITS]} != {run_hash[:HASH_DIGITS]}, "
                "because an input file differs. Set out= to a new directory"
            )
        # Version 1 stored the best network so far as the published one.
        if self.network_file.exists() and not self.candidate_file.exists():
            _copy_atomically(self.network_file, self.candidate_file)

    def _check_overwrites(self, is_run: bool) -> None:
        protected = [self.network_file, self.path / METADATA_FILE]
        if not is_run:
            protected += [
                self.config_file,
                self.validation_manifest,
                self.calibration_manifest,
                self.candidate_file.parent,
                self.path / "checkpoints" / "best.ckpt",
            ]
        for path in protected:
            if path.exists():
                raise InputError(
                    f"{path} would be overwritten, and there is no last.ckpt to resume "
                    "from; set out= to a new directory"
                )

    def is_published(self) -> bool:
        """Return whether the candidate has already been published."""
        return (self.path / METADATA_FILE).exists() and self._matches_candidate()

    def _matches_candidate(self) -> bool:
        files = (self.network_file, self.candidate_file)
        return all(map(Path.exists, files)) and filecmp.cmp(*files, shallow=False)

    def publish_candidate(self) -> Path | None:
        """Copy the candidate and its metadata to the top of the directory.

        Returns
        -------
        Path or None
            The directory that the previously published model was moved to, if any.
        """
        backup = None
        if self.network_file.exists() and not self._matches_candidate():
            paths = (self.path / f"earlier-{index}" for index in itertools.count(1))
            backup = next(path for path in paths if not path.exists())
            backup.mkdir()
            for name in (METADATA_FILE, NETWORK_FILE):
                if (self.path / name).exists():
                    (self.path / name).rename(backup / name)
        for name in (METADATA_FILE, NETWORK_FILE):
            _copy_atomically(self.candidate_file.with_name(name), self.path / name)
        return backup


def _get_input_names(config: DictConfig) -> dict[str, list[str]]:
    keys = ("init", "teacher", "data.train", "data.valid", "data.context")
    return {
        key: [path.name for path in to_paths(OmegaConf.select(config, key))]
        for key in keys
    }


def write_text_atomically(path: Path, text: str) -> None:
    """Replace a text file atomically.

    Parameters
    ----------
    path : Path
        The destination.
    text : str
        The contents, written as UTF-8.
    """
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def _copy_atomically(source: Path, destination: Path) -> None:
    with write_atomically(destination) as temporary_path:
        shutil.copyfile(source, temporary_path)
