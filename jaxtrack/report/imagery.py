"""The report's frames, crops and outlines, compressed in one pass over the movie to fit a size limit."""

import io
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped, UInt8
from PIL import Image

from jaxtrack.io.images.outlines import trace_outlines
from jaxtrack.lineage.table import movies, positions
from jaxtrack.plot.sample import check_image
from jaxtrack.report.rendering import encode_data_uri
from jaxtrack.review.images import open_movie

MAX_IMAGE_BYTES = 12_000_000
"""Of all frames together, as JPEG; larger movies are scaled down."""
MAX_IMAGE_SIDE = 2048
MAX_VERTEX_TOTAL = 600_000
MIN_VERTEX_COUNT, MAX_VERTEX_COUNT = 6, 32
PART_VERTEX_COUNT = 16
CROP_SIDE = 96
JPEG_QUALITY = 65
GAMMA = 0.8
"""Below 1, so that dim cells are visible beside mitotic ones."""
PLANES = ((0, 1), (0, 2), (1, 2))
"""The projections of a 3D movie, as indices into x, y, z. Plane k is projected along array axis k."""


Polygon = Float[np.ndarray, "vertices 2"]


class CropRequest(NamedTuple):
    """A square window on one of the viewer's frames; in 3D, a projection of the slices within `radius`."""

    name: str
    frame: int
    center: Float[np.ndarray, " dim"]
    radius: float


class FrameData(NamedTuple):
    voxel_size: Float[np.ndarray, " 3"]
    intensity: Shaped[np.ndarray, "*z y x"] | None
    labels: Int[np.ndarray, "*z y x"] | None


def _get_voxel_size(sizes: dict[str, float]) -> Float[np.ndarray, " 3"]:
    return np.array([sizes.get(axis, 1.0) for axis in "xyz"], dtype=float)


def _list_planes(table: pd.DataFrame) -> range:
    return range(len(PLANES) if positions(table).shape[1] == 3 else 1)


def _read_frames(
    table: pd.DataFrame, starts: np.ndarray, images: Any, pixel: float | None
) -> Iterator[FrameData]:
    """The pixels of each of the viewer's frames. `images` replaces the first movie's own intensity images."""
    movie_of_frame = movies(table)[starts[:-1]]
    for movie_index in pd.unique(movie_of_frame):
        first_rows = starts[:-1][movie_of_frame == movie_index]
        with open_movie(table.iloc[first_rows[:1]]) as movie:
            sizes = movie.voxel_size if movie is not None else table.attrs.get("voxel_size", {})
            voxel_size = _get_voxel_size(sizes)
            is_replaced = images is not None and movie_index == 0
            if is_replaced and pixel is not None and not np.isclose(pixel, voxel_size[0]):
                voxel_size, movie = np.full(3, pixel), None  # The masks have another resolution.
            for index, row in enumerate(first_rows):
                frame = int(table["frame"].iloc[row]) if "frame" in table else index
                if is_replaced:
                    intensity = check_image(images[frame]) if 0 <= frame < len(images) else None
                else:
                    intensity = (
                        None if movie is None else next(iter(movie.read_intensities(frame).values()), None)
                    )
                yield FrameData(voxel_size, intensity, None if movie is None else movie.read_labels(frame))


def _convert_to_bytes(image: Shaped[np.ndarray, "y x"], limits: np.ndarray) -> UInt8[np.ndarray, "y x"]:
    scaled = (np.nan_to_num(image.astype(np.float32)) - limits[0]) / (limits[1] - limits[0] or 1)
    return (255 * scaled.clip(0, 1) ** GAMMA).astype(np.uint8)


def _get_contrast_limits(image: Shaped[np.ndarray, "y x"]) -> np.ndarray:
    """The upper limit exceeds the brightest cells, so that marks stay visible on them."""
    stride = int(np.sqrt(image.size) // 256) + 1
    low, high = np.percentile(np.nan_to_num(image[::stride, ::stride].astype(np.float32)), [0.5, 99.9])
    return np.array([low, low + 1.15 * (high - low)], dtype=np.float32)


def _encode_jpeg(image: Image.Image) -> bytes:
    content = io.BytesIO()
    image.save(content, "jpeg", quality=JPEG_QUALITY, optimize=True)
    return content.getvalue()


def _compress_frame(image: UInt8[np.ndarray, "y x"], scale: float, max_bytes: float) -> tuple[bytes, float]:
    """The image as a JPEG of at most `max_bytes`, and the scale, at most `scale`, at which it fits."""
    scale = min(scale, MAX_IMAGE_SIDE / max(image.shape))
    while True:
        size = [max(1, round(scale * side)) for side in image.shape[::-1]]
        content = _encode_jpeg(Image.fromarray(image).resize(size, Image.Resampling.BOX))
        if len(content) <= max_bytes or max(size) <= 16:
            return content, scale
        scale *= 0.97 * (max_bytes / len(content)) ** (
            1 / 3
        )  # Averaging also removes noise, which is costly.


def _encode_crop(frame: FrameData, request: CropRequest, limits: np.ndarray) -> str:
    assert frame.intensity is not None
    size = frame.voxel_size[: len(request.center)]
    low, high = (request.center - request.radius) / size + 0.5, (request.center + request.radius) / size + 0.5
    start, stop = np.floor(low).astype(int), np.ceil(high).astype(int)
    window = [slice(max(first, 0), max(last, 1)) for first, last in zip(start, stop, strict=True)]
    pixels = frame.intensity[..., window[1], window[0]]
    if pixels.ndim == 3:
        pixels = (pixels[window[2]] if len(window) == 3 else pixels).max(
            axis=0, initial=pixels.min(initial=0)
        )
    padded = Image.new("L", tuple((stop - start)[:2].tolist()))
    padded.paste(
        Image.fromarray(_convert_to_bytes(pixels, limits)), tuple(np.maximum(-start[:2], 0).tolist())
    )
    box = (*(low - start)[:2].tolist(), *(high - start)[:2].tolist())
    side = min(CROP_SIDE, max(padded.size))
    return encode_data_uri("image/jpeg", _encode_jpeg(padded.resize((side, side), box=box)))


def _trace_rows(
    cells: pd.DataFrame, labels: np.ndarray, voxel_size: np.ndarray, plane: int, vertex_count: int
) -> list[Polygon]:
    """The outline of each of `cells` in the table's units, relative to its position."""
    outlines, axes = trace_outlines(labels, vertex_count, plane), list(PLANES[plane])
    centers = cells[["xyz"[axis] for axis in axes]].to_numpy(dtype=float)
    return [
        outlines[label] * voxel_size[axes] - center if label in outlines else np.zeros((0, 2))
        for label, center in zip(cells["label"].tolist(), centers, strict=True)
    ]


def trace_merged_parts(table: pd.DataFrame, repaired: pd.DataFrame) -> list[tuple[int, list[Polygon]]]:
    """For each part of a split mask: the mask's row in `table`, and the part's outline around it in each plane."""
    if "source_id" not in repaired or "label" not in repaired:
        return []
    rows = pd.Index(table["id"]).get_indexer(repaired["source_id"])
    is_part = (rows >= 0) & repaired["source_id"].duplicated(keep=False).to_numpy()
    parts = repaired[is_part].assign(row=rows[is_part])
    outlines: list[Any] = []
    plane_indices = _list_planes(table)
    for _, movie_parts in parts.groupby(movies(parts)):
        with open_movie(movie_parts) as movie:
            for frame, cells in () if movie is None else movie_parts.groupby("frame"):
                labels = movie.read_labels(frame)
                labels = np.where(np.isin(labels, cells["label"]), labels, 0)
                masks = table.iloc[cells["row"]].assign(label=cells["label"].to_numpy())
                planes = [
                    _trace_rows(masks, labels, _get_voxel_size(movie.voxel_size), plane, PART_VERTEX_COUNT)
                    for plane in plane_indices
                ]
                outlines += zip(cells["row"].tolist(), map(list, zip(*planes, strict=True)), strict=True)
    return outlines


class Imagery(NamedTuple):
    """Lists over planes have one entry in 2D, and one for each of `PLANES` in 3D.

    Attributes:
        frames: for each plane, the data URI of each of the viewer's frames that has an image.
        bounds: for each frame with pixels, the lower and the upper corner of the field.
        crops: a data URI for each request that the frames cannot serve, since they are scaled down or projected.
        outlines: for each plane, each row's polygon relative to its position; it may have no vertices.
    """

    frames: list[dict[int, str]]
    bounds: dict[int, list[list[float]]]
    crops: dict[str, str]
    outlines: list[list[Polygon]]


def collect_imagery(
    table: pd.DataFrame,
    starts: Int[np.ndarray, " frames+1"],
    requests: list[CropRequest],
    images: Any = None,
    pixel: float | None = None,
) -> Imagery:
    """Read each frame once. `table` is sorted by frame, and frame k is the rows from `starts[k]` to `starts[k + 1]`."""
    planes = _list_planes(table)
    imagery = Imagery([{} for _ in planes], {}, {}, [[] for _ in planes])
    vertex_count = int(
        np.clip(MAX_VERTEX_TOTAL / len(table) / len(planes), MIN_VERTEX_COUNT, MAX_VERTEX_COUNT)
    )
    requests_by_frame = defaultdict(list)
    for request in requests:
        requests_by_frame[request.frame].append(request)
    scales = [1.0 for _ in planes]
    for index, frame in enumerate(_read_frames(table, starts, images, pixel)):
        cells = table.iloc[starts[index] : starts[index + 1]]
        for plane in planes:
            imagery.outlines[plane] += (
                [np.zeros((0, 2))] * len(cells)
                if frame.labels is None
                else _trace_rows(cells, frame.labels, frame.voxel_size, plane, vertex_count)
            )
        if (pixels := frame.labels if frame.intensity is None else frame.intensity) is not None:
            shape = np.array([*pixels.shape[::-1], 1][:3])
            imagery.bounds[index] = [
                (-frame.voxel_size / 2).tolist(),
                ((shape - 0.5) * frame.voxel_size).tolist(),
            ]
        if frame.intensity is None:
            continue
        is_3d = frame.intensity.ndim == 3
        projections = [frame.intensity.max(axis=plane) for plane in planes] if is_3d else [frame.intensity]
        limits, pixel_count = _get_contrast_limits(projections[0]), sum(each.size for each in projections)
        for plane, projection in enumerate(projections):
            max_bytes = MAX_IMAGE_BYTES / (len(starts) - 1) * projection.size / pixel_count
            content, scales[plane] = _compress_frame(
                _convert_to_bytes(projection, limits), scales[plane], max_bytes
            )
            imagery.frames[plane][index] = encode_data_uri("image/jpeg", content)
        if is_3d or scales[0] < 0.8:
            imagery.crops.update(
                {each.name: _encode_crop(frame, each, limits) for each in requests_by_frame[index]}
            )
    return imagery
