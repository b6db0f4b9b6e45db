"""Checks that catch a method of a term or barrier that nothing would ever call."""

import difflib
import inspect
from functools import cache
from types import CodeType

from jaxtrack.errors import InputError

_MISSPELLING_SIMILARITY = 0.7


def _list_referenced_names(code: CodeType) -> set[str]:
    nested = (_list_referenced_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*nested)


def _is_built_in(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in ("jaxtrack", "equinox", "builtins")


def _find_definition(cls: type, name: str) -> int:
    """The index in the method resolution order of the class that defines `name`."""
    return next(index for index, base in enumerate(cls.__mro__) if name in vars(base))


def _list_uncalled_methods(cls: type) -> tuple[list[str], set[str]]:
    """The public methods of a user's class that its own code does not refer to, and the names that it does."""
    methods = {
        name: function
        for base in cls.__mro__[::-1]
        if not _is_built_in(base)
        for name in vars(base)
        if inspect.isfunction(function := inspect.unwrap(getattr(cls, name, None)))  # type: ignore[arg-type]
    }
    referenced = set().union(*(_list_referenced_names(each.__code__) for each in methods.values()))
    return [name for name in methods if not name.startswith("_") and name not in referenced], referenced


def _check_spelling(cls: type, methods: list[str], expected: list[str]) -> None:
    for name in methods:
        close = difflib.get_close_matches(name.lower(), expected, n=1, cutoff=_MISSPELLING_SIMILARITY)
        if close and name not in expected:
            raise InputError(f"{cls.__name__}.{name} would never be called: did you mean {close[0]!r}?")


def _list_inherited_methods(cls: type) -> list[str]:
    return [
        name for base in cls.__mro__ if _is_built_in(base) for name in vars(base) if not name.startswith("_")
    ]


@cache
def check_term(cls: type, kind_names: tuple[str, ...]) -> None:
    """Raise `InputError` if a term has a method that is misspelt or overshadowed."""
    uncalled, referenced = _list_uncalled_methods(cls)
    base = max(
        _find_definition(base, "costs") + index
        for index, base in enumerate(cls.__mro__)
        if "costs" in vars(base)
    )
    overrides = [name for name in ("__call__", "costs") if _find_definition(cls, name) < base]
    _check_spelling(cls, uncalled, [*kind_names, *_list_inherited_methods(cls)])
    if overrides and not referenced & {"costs", "__call__"}:
        for name in sorted(set(uncalled) & set(kind_names)):
            owner = cls.__mro__[_find_definition(cls, overrides[0])].__name__
            raise InputError(
                f"{cls.__name__}.{name} would never be called, since {owner} overrides {overrides[0]}; "
                "move it to a term of its own"
            )


@cache
def check_barrier(cls: type) -> None:
    """Raise `InputError` if a barrier overrides what the solver does not call, or misspells what it does."""
    if not hasattr(cls, "sweeper"):
        raise InputError(f"a barrier is an instance of jaxtrack.energy.Entropy, not of {cls.__name__}")
    _check_spelling(cls, _list_uncalled_methods(cls)[0], _list_inherited_methods(cls))
    solver_level = min(_find_definition(cls, name) for name in ("sweeper", "cavity"))
    for name in ("__call__", "lagrange"):
        if _find_definition(cls, name) < solver_level:
            raise InputError(
                f"{cls.__name__} overrides {name} but not sweeper, so the solver would never minimise under it"
            )
