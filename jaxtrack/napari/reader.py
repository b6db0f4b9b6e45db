"""The reader contribution: opens what `jaxtrack.read` opens, and saved reviews."""

from collections.abc import Callable
from pathlib import Path

from napari.utils.notifications import show_warning

from jaxtrack import io
from jaxtrack.lineage.table import MOVIE_KEYS, rows_by_movie
from jaxtrack.napari import layers
from jaxtrack.review.storage import get_record_path, load_session

MAX_MOVIE_COUNT = 8


def get_reader(path: str | list[str]) -> Callable[[str], list[layers.LayerData]] | None:
    """A list of files is left to other readers; the directory that holds them is a movie."""
    return read_layers if isinstance(path, str) else None


def read_layers(path: str) -> list[layers.LayerData]:
    """Labels or points for each movie, with tracks if the source has links. Only the first movie is visible."""
    if Path(path).is_file() and get_record_path(path).is_file():
        session = load_session(path)
        *images, cell_layer = layers.create_cell_layers(session.state.cells, Path(path).stem)
        cell_layer[1]["metadata"] |= {layers.SESSION_KEY: session, layers.SNAPSHOT_KEY: cell_layer[0].copy()}
        return [*images, cell_layer, layers.create_tracks_layer(session.state.table)]
    table, result = io.read(path), []
    movie_rows = rows_by_movie(table)
    if len(movie_rows) > MAX_MOVIE_COUNT:
        show_warning(
            f"{Path(path).name} holds {len(movie_rows)} movies; the first {MAX_MOVIE_COUNT} were opened"
        )
    for index, rows in enumerate(movie_rows[:MAX_MOVIE_COUNT]):
        cells = table.iloc[rows]
        keys = cells.filter(MOVIE_KEYS).iloc[0].astype(str).tolist() if len(movie_rows) > 1 else []
        movie_layers = layers.create_cell_layers(cells, " ".join([Path(path).stem, *keys]))
        if "parent" in cells:
            movie_layers.append(layers.create_tracks_layer(cells))
        result += [(data, options | {"visible": index == 0}, kind) for data, options, kind in movie_layers]
    return result
