"""Pairing intensity images with movies of label images, by their names."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import reduce
from operator import and_
from pathlib import Path

from jaxtrack.errors import InputError
from jaxtrack.io.discovery import LABEL_WORDS, find_intensity_movies, strip_extension

Tokens = tuple[str, ...]

_NUMBER = r"\d+(?:\.\d+)?"
# A number belongs to the word before it, so that `pos1` does not match the channel of `pos2_ch1`.
_JOINED_TOKEN = re.compile(rf"([^\W\d_]*)[_\- ]?({_NUMBER})|([^\W\d_]+)")
_SPLIT_TOKEN = re.compile(rf"()({_NUMBER})|([^\W\d_]+)")


def _tokenize(text: object, pattern: re.Pattern[str]) -> Tokens:
    tokens = (
        word or prefix + re.sub(r"^0+(?=\d)", "", number)
        for prefix, number, word in pattern.findall(str(text).casefold())
    )
    return tuple(token for token in tokens if token not in LABEL_WORDS)


def _get_relative_names(paths: Sequence[Path]) -> list[Path]:
    absolute = [Path(os.path.abspath(path)) for path in paths]
    root = os.path.commonpath([path.parent for path in absolute])
    return [strip_extension(path).relative_to(root) for path in absolute]


def _remove_tokens(tokens: Tokens, removed: Counter[str]) -> Tokens:
    remaining = list(tokens)
    for token in removed.elements():
        remaining.remove(token)
    return tuple(remaining)


def _is_subsequence(part: Tokens, whole: Tokens) -> bool:
    remaining = iter(whole)
    return all(token in remaining for token in part)


def _match_names(masks: list[Tokens], images: list[Tokens]) -> list[tuple[int, Tokens] | None]:
    """For each image, its mask and the rest of its name, which identifies the channel. None if ambiguous.

    The tokens that tell a mask from the other masks must all occur in the image's name, in order. Of several
    such masks, the one with the most of them wins.
    """
    shared = reduce(and_, map(Counter, masks))
    keys = [_remove_tokens(mask, shared) for mask in masks]
    by_last_token = defaultdict(list)
    for index, key in enumerate(keys):
        by_last_token[key[-1] if key else ""].append(index)
    matches: list[tuple[int, Tokens] | None] = []
    for image in images:
        found = [
            index
            for token in {"", *image}
            for index in by_last_token[token]
            if _is_subsequence(keys[index] or masks[index], image)
        ]
        longest = max((len(keys[index]) for index in found), default=0)
        best = [index for index in found if len(keys[index]) == longest]
        matches.append((best[0], _remove_tokens(image, Counter(keys[best[0]]))) if len(best) == 1 else None)
    return matches


def _match_paths(masks: Sequence[Path], images: Sequence[Path]) -> list[tuple[int, Tokens] | None]:
    """Match by relative path, else by file name, else by the numbers in the names (`mask1` and `gfp1`)."""
    mask_names, image_names = _get_relative_names(masks), _get_relative_names(images)
    attempts = []
    for part, pattern in ((str, _JOINED_TOKEN), (os.path.basename, _JOINED_TOKEN), (str, _SPLIT_TOKEN)):
        tokens = [[_tokenize(part(name), pattern) for name in names] for names in (mask_names, image_names)]
        matches = _match_names(*tokens)
        if pattern is _SPLIT_TOKEN:
            mask_numbers, image_numbers = (
                [[token for token in name if token[0].isdigit()] for name in names] for names in tokens
            )
            matches = [
                match if match and mask_numbers[match[0]] == numbers else None
                for match, numbers in zip(matches, image_numbers, strict=True)
            ]
        attempts.append(matches)
    return max(attempts, key=lambda matches: len({match[0] for match in matches if match}))


def _count_shared_directories(first: Path, second: Path) -> int:
    first_parts, second_parts = (
        Counter(Path(os.path.abspath(each)).parent.parts) for each in (first, second)
    )
    return (first_parts & second_parts).total()


def pair_images(masks: Sequence[Path], images: Sequence[Path]) -> list[list[Path]]:
    """Find each movie's intensity images, with the channels in the same order for all movies.

    `pos1_masks.tif` pairs with `pos1_gfp.tif`, `masks/day1/A1` with `raw/day1/A1`, and `A1/masks` with
    `A1/gfp`. A single movie gets all of `images`. A pairing that the names leave open is refused.

    Args:
        masks: The movies of label images.
        images: Intensity movies, each of which must pair with a movie, or directory trees to search for them.
    """
    if len(masks) == 1 or not images:
        return [list(images) for _ in masks]
    mask_paths = {each.resolve() for each in masks}
    found = [
        (root, image)
        for root in images
        for image in find_intensity_movies(root, expects_stacks=masks[0].is_file())
        if image == root or image.resolve() not in mask_paths
    ]
    candidates: list[list[tuple[Path, Path, Tokens]]] = [[] for _ in masks]
    matches = _match_paths(masks, [image for _, image in found]) if found else []
    for (root, image), match in zip(found, matches, strict=True):
        if match:
            candidates[match[0]].append((root, image, match[1]))
        elif image == root:
            raise InputError(f"the name of --images {image} matches none of the movies, or more than one")

    channels = []
    for mask, options in zip(masks, candidates, strict=True):
        if not options:
            raise InputError(f"no name among --images matches the movie {mask}")
        # A tree may hold the images of other experiments too, under the same file names.
        closest: dict[Path, int] = defaultdict(int)
        for root, image, _ in options:
            closest[root] = max(closest[root], _count_shared_directories(mask, image))
        channels.append(
            [each[1:] for each in options if _count_shared_directories(mask, each[1]) == closest[each[0]]]
        )
        if len(channels[-1]) != len(channels[0]):
            raise InputError(
                f"--images has {len(channels[0])} movies for {masks[0]} but {len(channels[-1])} for {mask}"
            )
    order = [key for _, key in channels[0]]
    for each in channels:
        if sorted(key for _, key in each) == sorted(order):
            each.sort(key=lambda channel: order.index(channel[1]))
    return [[image for image, _ in each] for each in channels]
