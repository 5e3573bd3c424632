"""Checks the package's shape annotations while the tests run, and at no other time.

jaxtyping's import hook wraps the functions and dataclasses of each module that uses
jaxtyping, and beartype checks their arguments and results. Annotations that hold no
shape are left to mypy.
"""

from functools import reduce
from importlib.util import find_spec
from inspect import isclass
from operator import or_
from pathlib import Path
from types import UnionType
from typing import Union, get_args, get_origin

import jaxtyping
from beartype import BeartypeConf, beartype
from jaxtyping import AbstractArray, install_import_hook, jaxtyped

PACKAGE = "respre_domain"
# Of a list, the first item is checked and not a random one, so that runs repeat.
_check_types = beartype(conf=BeartypeConf(is_random=False))


def check_on_import():
    """Must be called before the package is imported."""
    root = Path(find_spec(PACKAGE).origin).parent
    modules = [
        ".".join(path.relative_to(root.parent).with_suffix("").parts)
        for path in root.rglob("*.py")
        if "jaxtyping" in path.read_text(encoding="utf-8")
    ]
    jaxtyping.jaxtyped = _add_shape_checks
    install_import_hook(modules, f"{__name__}.check_shapes")


def _add_shape_checks(typechecker):
    """The hook's decorator, but a function without shapes keeps its full speed."""

    def decorate(definition):
        hints = map(_expand_annotation, definition.__annotations__.values())
        if isclass(definition) or any(map(_has_shape, hints)):
            return jaxtyped(definition, typechecker=typechecker)
        return definition

    return decorate


def check_shapes(function):
    """The type checker that the hook applies to each function."""
    hints = {
        name: _expand_annotation(hint)
        for name, hint in function.__annotations__.items()
    }
    shaped = {name: hint for name, hint in hints.items() if _has_shape(hint)}
    function.__annotations__ = shaped
    return _check_types(function) if shaped else function


def _expand_annotation(hint):
    """A named tuple as the tuple of its fields, which beartype would not look into."""
    if isclass(hint) and issubclass(hint, tuple) and hasattr(hint, "_fields"):
        fields = hint.__annotations__.values()
        return tuple[*(field if _has_shape(field) else object for field in fields)]
    if get_origin(hint) in (Union, UnionType):
        expanded = reduce(or_, map(_expand_annotation, get_args(hint)))
        return expanded if _has_shape(expanded) else hint
    return hint


def _has_shape(hint):
    is_array = isclass(hint) and issubclass(hint, AbstractArray)
    return is_array or any(map(_has_shape, get_args(hint)))
