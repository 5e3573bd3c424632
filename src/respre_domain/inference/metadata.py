"""The schema of `model.json`: a model's networks, recipe and calibration."""

import json
import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from respre_domain.core.errors import ModelError
from respre_domain.core.files import write_atomically
from respre_domain.core.options import Method, Preset, Scheme
from respre_domain.inference.registry import METHODS
from respre_domain.methods.consensus import SEQUENCE_CASE
from respre_domain.methods.spec import ANY_CASE

FORMAT_VERSION = 2
METADATA_FILE = "model.json"
#: The fields of `CalibrationEntry` that hold regressions.
REGRESSION_FIELDS = ("confidence", "domain_confidence", "intervals")

_STRICT = ConfigDict(extra="forbid", frozen=True, ser_json_inf_nan="strings")


class CalibrationKey(NamedTuple):
    """The key of a calibration entry."""

    method: Method
    #: The input type, as `MethodSpec.get_case` names it.
    case: str
    preset: Preset
    scheme: Scheme

    def __str__(self) -> str:
        return f"{self.method}/{self.case} ({self.preset}, {self.scheme})"


class LinearModel(BaseModel):
    """A linear function of named features."""

    model_config = _STRICT

    intercept: float
    coefficients: dict[str, float]

    def evaluate(self, features: Mapping[str, float]) -> float:
        """Return the value at `features`, ignoring those without a coefficient."""
        if missing := sorted(self.coefficients.keys() - features.keys()):
            raise ModelError(
                f"{METADATA_FILE} has coefficients for {', '.join(missing)}, "
                f"but the features are {', '.join(features)}"
            )
        terms = (slope * features[name] for name, slope in self.coefficients.items())
        return self.intercept + sum(terms)


class ConfidenceModel(LinearModel):
    """A logistic regression for the probability that a prediction is correct."""

    def __call__(self, features: Mapping[str, float]) -> float:
        """Return the probability for a chain or domain with these `features`."""
        return (1 + math.tanh(self.evaluate(features) / 2)) / 2


class IntervalModel(LinearModel):
    """A quantile regression for log(1 + the error of a boundary in residues)."""

    def __call__(
        self, boundaries: Mapping[int, Mapping[str, float]], length: int
    ) -> dict[int, tuple[int, int]]:
        """Compute a symmetric interval around each boundary of a chain.

        Parameters
        ----------
        boundaries : mapping of int to mapping
            The features of each boundary, by position.
        length : int
            The chain's number of residues, to which the intervals are clipped.

        Returns
        -------
        dict of int to (int, int)
            The lowest and highest position of each boundary.
        """
        intervals = {}
        for position, features in boundaries.items():
            log_radius = min(max(self.evaluate(features), 0), math.log1p(length))
            radius = round(math.expm1(log_radius))
            low, high = position - radius, position + radius
            intervals[position] = max(low, 0), min(high, length)
        return intervals


class CalibrationEntry(BaseModel):
    """A method's settings and regressions, for one key and one set of networks."""

    model_config = _STRICT

    method: Method
    case: str
    preset: Preset = Preset.CALIBRATED
    scheme: Scheme
    #: The digest of each network and language model that it was fitted with.
    networks: dict[str, str] = {}
    #: An instance of the method's `MethodSpec.settings_type`.
    settings: Any
    #: The chain's confidence. None if there were too few chains to fit it.
    confidence: ConfidenceModel | None = None
    #: These two exist only for a method that uses the decoder.
    domain_confidence: ConfidenceModel | None = None
    intervals: IntervalModel | None = None
    #: The number of chains that it was fitted on, and its scores on them.
    validation: dict[str, int | float] = {}

    def drop_regressions(self) -> "CalibrationEntry":
        """Return a copy with only the settings, which other networks may reuse."""
        update: dict[str, Any] = dict.fromkeys(REGRESSION_FIELDS)
        return self.model_copy(update=update | {"validation": {}})

    @field_validator("settings")
    @classmethod
    def _parse_settings(cls, settings: Any, info: ValidationInfo) -> Any:
        if "method" not in info.data:
            return settings
        return _get_settings_adapter(info.data["method"]).validate_python([settings])[0]

    @property
    def key(self) -> CalibrationKey:
        """The method, case, preset and scheme."""
        return CalibrationKey(self.method, self.case, self.preset, self.scheme)


@cache
def _get_settings_adapter(method: Method) -> TypeAdapter:
    # Pydantic applies a configuration to a plain dataclass only inside another type.
    settings_type: Any = METHODS[method].settings_type
    return TypeAdapter(list[settings_type], config=_STRICT)


class NetworkEntry(BaseModel):
    """The name and digest of a network's file in the model directory."""

    model_config = _STRICT

    file: str = Field(pattern=r"^[^/\\]+$")
    sha256: str


class PinnedLanguageModel(BaseModel):
    """The Hugging Face repository and commit of the networks' language model."""

    model_config = _STRICT

    name: str
    revision: str


class ModelMetadata(BaseModel):
    """The contents of `model.json`."""

    model_config = _STRICT

    format_version: int = FORMAT_VERSION
    language_model: PinnedLanguageModel | None = None
    #: By role.
    networks: dict[str, NetworkEntry]
    #: How the model was trained and calibrated. Inference does not read it.
    recipe: dict[str, Any] = {}
    #: The networks' scores in training. Each method's are in its calibration entries.
    validation: dict[str, Any] = {}
    calibration: list[CalibrationEntry] = []


def read_model_metadata(directory: Path) -> ModelMetadata:
    """Read and validate a model's `model.json`.

    Parameters
    ----------
    directory : Path
        The model directory. An older format is migrated in memory only.

    Returns
    -------
    ModelMetadata
        In the current format version.

    Raises
    ------
    ModelError
        If the file is missing or invalid, or has a newer format version.
    """
    path = directory / METADATA_FILE
    try:
        contents = json.loads(path.read_bytes())
        if (version := contents["format_version"]) > FORMAT_VERSION:
            raise ModelError(
                f"{path}: format version {version} needs a newer respre-domain; "
                f"this one reads up to {FORMAT_VERSION}"
            )
        if version == 1:
            contents = _migrate_version_1(contents)
        return ModelMetadata.model_validate(contents)
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}") from error
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        raise ModelError(f"{path}: {location}: {first_error['msg']}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"{path}: not the JSON of a respre-domain model") from error


def _migrate_version_1(contents: dict[str, Any]) -> dict[str, Any]:
    """Remove the template settings, and the cases that have no entry in version 2.

    Those entries move to `recipe["retired_calibration"]`, so rewriting the file loses
    none. `consensus/sequence` replaces `esm` where only it has a confidence.
    """
    entries, retired = [], []
    for entry in contents.get("calibration", []):
        if entry["case"] == SEQUENCE_CASE or entry["case"].endswith("+templates"):
            retired.append(entry)
            continue
        if entry["method"] in (Method.CONSENSUS, Method.STRUCTURE):
            entry["settings"].pop("templates", None)
            entry["settings"].pop("template_shares", None)
        entries.append(entry)

    for entry in retired:
        if entry["case"] != SEQUENCE_CASE or not entry.get("confidence"):
            continue
        key = Method.ESM, entry["scheme"]
        existing = [e for e in entries if (e["method"], e["scheme"]) == key]
        if not any(esm_entry.get("confidence") for esm_entry in existing):
            settings = entry["settings"].get("decoder", {})
            update = {"method": Method.ESM, "case": ANY_CASE, "settings": settings}
            entries = [*(e for e in entries if e not in existing), entry | update]

    recipe = contents.get("recipe", {})
    if retired:
        recipe["retired_calibration"] = retired
    return contents | {"format_version": 2, "recipe": recipe, "calibration": entries}


def write_model_metadata(metadata: ModelMetadata, directory: Path) -> None:
    """Atomically replace the `model.json` in `directory` with `metadata`."""
    text = metadata.model_dump_json(indent=1) + "\n"
    with write_atomically(directory / METADATA_FILE) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
