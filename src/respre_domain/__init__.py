"""Protein contacts and domains, from a sequence, an alignment or a structure."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from respre_domain.core.errors import (
    InputError,
    ModelError,
    RespreDomainError,
    SearchError,
)

if TYPE_CHECKING:
    from respre_domain.api import Predictor, build_library, evaluate, predict
    from respre_domain.core.domains import Domains
    from respre_domain.core.regions import Region
    from respre_domain.inference.prediction import Prediction

__all__ = [
    "Domains",
    "InputError",
    "ModelError",
    "Prediction",
    "Predictor",
    "Region",
    "RespreDomainError",
    "SearchError",
    "build_library",
    "evaluate",
    "predict",
]

# The defining modules, other than `api`. Each is imported on first attribute access,
# so that the command line starts without torch.
_MODULES = {
    "Domains": "core.domains",
    "Prediction": "inference.prediction",
    "Region": "core.regions",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'api')}"), name)
