"""The progress bar of a pass over frames."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.progress import track


def show_progress[T](items: Sequence[T], description: str) -> Iterable[T]:
    """Iterate over `items` with a transient progress bar, if stderr is a terminal."""
    console = Console(stderr=True)
    return track(items, description, console=console, transient=True) if console.is_terminal else items
