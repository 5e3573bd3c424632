"""The paths of the checkpoints, configs and examples that ship with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has the three directories inside the package; a checkout, at its top level.
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parents[1]

CHECKPOINTS = _ROOT / "checkpoints"
CONFIGS = _ROOT / "configs"
EXAMPLES = _ROOT / "examples"
