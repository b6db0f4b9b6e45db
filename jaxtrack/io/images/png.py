"""PNG frames."""

from contextlib import ExitStack
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ImageMode
from PIL.PngImagePlugin import PngImageFile

from jaxtrack.io.images.stacks import OpenOptions, Stack, StackOpener, open_single, report_decoding_errors


def open_png(path: Path, files: ExitStack, options: OpenOptions) -> dict[str, StackOpener]:
    """Return the one frame of a PNG file. The size limit is that of any frame, not Pillow's."""
    with report_decoding_errors(path):
        image = files.enter_context(PngImageFile(path))
    mode = ImageMode.getmode(image.mode)
    # Pillow reduces 16-bit colour to 8 bits; imagecodecs replaces palette indices, the labels, with colours.
    is_deep_colour = len(mode.bands) > 1 and ";16" in str(image.tile[0].args)
    channel_count = 2 if str(image.tile[0].args).startswith("LA") else len(mode.bands)
    shape = (image.height, image.width, channel_count)[: 2 + (channel_count > 1)]

    def take(axis: int | None, index: int) -> np.ndarray:
        with report_decoding_errors(path):
            pixels = imagecodecs.png_decode(path.read_bytes()) if is_deep_colour else np.asarray(image)
        return pixels if axis is None else pixels.take(index, axis)

    return open_single(
        Stack(shape, np.dtype("u2" if is_deep_colour else mode.typestr), "YXC"[: len(shape)], take)
    )
