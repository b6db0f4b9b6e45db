"""The error that users can mend themselves."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The input or an option is wrong. The message is one line that names the cause."""


def unknown(kind: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a misspelt name, with the likeliest spelling or else all the choices."""
    choices = [str(choice) for choice in known]
    close = difflib.get_close_matches(str(name), choices, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"
    return InputError(f"unknown {kind} {name!r}: {hint}")
