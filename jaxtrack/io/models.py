"""The model file: an energy as a NumPy archive of plain arrays with a JSON manifest, so it needs no pickle."""

import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from os import PathLike
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxtrack import energy as built_in
from jaxtrack.energy import Energy, Entropy, Neural, Term
from jaxtrack.errors import InputError
from jaxtrack.io.model_fields import Decoder, encode_value, has_only_numbers
from jaxtrack.io.safety import atomic

FORMAT, VERSION = "jaxtrack model", 2
MAX_UNPACKED_BYTES = 1 << 30


class UnknownTermError(InputError):
    """A model has a term whose class is neither built in nor among `terms`."""


def _get_arguments(part: Any) -> dict[str, Any]:
    """The constructor arguments on which the shape of a built-in part depends."""
    return (
        {"columns": dict(part.lengths), "width": part.network.width_size} if isinstance(part, Neural) else {}
    )


def save(energy: Energy, path: str | PathLike[str]) -> None:
    """Write an energy's terms, weights, barrier and parameters.

    Args:
        energy: The energy, which may have terms of your own classes.
        path: The model file. It holds no code.
    """
    arrays: dict[str, np.ndarray] = {}
    manifest = {"format": FORMAT, "version": VERSION, "weights": [float(weight) for weight in energy.weights]}
    manifest["parts"] = [
        encode_value(part, arrays) | {"arguments": _get_arguments(part)}
        for part in (*energy.terms, energy.barrier)
    ]
    with atomic(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, manifest=json.dumps(manifest), **arrays)


def _read_archive(path: str | PathLike[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(each.file_size for each in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"{path} unpacks to more than the limit for a model, {MAX_UNPACKED_BYTES >> 30} GiB"
                )
        with np.load(path, allow_pickle=False) as stored:
            arrays = dict(stored)
        manifest = json.loads(str(arrays.pop("manifest")))
        version = manifest["version"] if manifest["format"] == FORMAT else manifest[FORMAT]
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a jaxtrack model, or is damaged") from error
    if version not in range(1, VERSION + 1):
        raise InputError(
            f"{path} has model format {version}, and this jaxtrack reads up to {VERSION}; upgrade it"
        )
    return manifest, arrays


def _restore_format_1(template: Any, index: int, arrays: Mapping[str, np.ndarray], is_built_in: bool) -> Any:
    """Format 1 holds only numbers, by their path in the part. A built-in field added since keeps its default,
    and the network's inputs added since get weights of 0."""
    unused = {key for key in arrays if key.startswith(f"{index}.")}

    def restore_leaf(path: Any, leaf: Any) -> Any:
        field = jax.tree_util.keystr(path)
        value = arrays.get(f"{index}{field}")
        if not (eqx.is_array(leaf) or isinstance(leaf, int | float)) or (value is None and is_built_in):
            return leaf
        if isinstance(template, built_in.Learned) and field.endswith("_in']") and len(value) < len(leaf):  # type: ignore[arg-type]
            value = np.pad(value, [(0, len(leaf) - len(value)), (0, 0)])  # type: ignore[arg-type]
        if value is None or value.shape != np.shape(leaf):
            raise InputError(
                f"the file has no value of shape {np.shape(leaf)} for {type(template).__name__}{field}"
            )
        unused.remove(f"{index}{field}")
        return value if eqx.is_array(leaf) else type(leaf)(value)

    part = jax.tree.map_with_path(restore_leaf, template)
    if unused:
        raise InputError(
            f"{type(template).__name__} has no field for the stored {min(unused).partition('.')[2]}"
        )
    return part


def _iterate_templates(candidates: list[Any], occurrence: int) -> Iterator[Any]:
    """The instances, beginning with number `occurrence`, then each class's default instance, then None."""
    instances = [each for each in candidates if not isinstance(each, type)]
    yield from instances[occurrence:] + instances[:occurrence]
    for term_class in () if instances else candidates:
        with suppress(TypeError):  # The constructor has required arguments.
            yield term_class()
        yield None


def _restore_energy(manifest: dict[str, Any], arrays: dict[str, np.ndarray], terms: list[Any]) -> Energy:
    classes = {name: each for name in dir(built_in) if isinstance(each := getattr(built_in, name), type)}
    classes = {name: each for name, each in classes.items() if issubclass(each, eqx.Module)}
    supplied: dict[str, list[Any]] = {}
    for each in terms:
        term_class = each if isinstance(each, type) else type(each)
        supplied.setdefault(term_class.__name__, []).append(each)
        classes[term_class.__name__] = term_class
    decoder, names = Decoder(arrays, classes), [entry["class"] for entry in manifest["parts"]]

    def restore_part(index: int, entry: dict[str, Any]) -> Any:
        name = entry["class"]
        if not issubclass(classes.get(name, object), Term | Entropy):
            raise UnknownTermError(
                f"the term {name} is not built in; pass an instance or its class to jaxtrack.load as "
                "terms=[...], or its module to the command as --plugin"
            )
        candidates = supplied.get(name) or [classes[name](**entry["arguments"])]
        errors = []
        for template in _iterate_templates(candidates, names[:index].count(name)):
            try:
                if manifest["version"] > 1:
                    return decoder.decode_value(entry, template, name)
                instance_count = sum(not isinstance(each, type) for each in candidates)
                is_ambiguous = name in supplied and max(instance_count, 1) < names.count(name)
                if template is None or (is_ambiguous and not has_only_numbers(template)):
                    raise InputError(
                        f"format 1 stores only the numbers of {name}; supply {names.count(name)} "
                        "instances of it, in the order of the energy"
                    )
                return _restore_format_1(template, index, arrays, name not in supplied)
            except InputError as error:
                errors.append(error)
        raise errors[0]

    *parts, barrier = (restore_part(index, entry) for index, entry in enumerate(manifest["parts"]))
    return Energy(parts, barrier, manifest["weights"])


def load(path: str | PathLike[str], terms: Iterable[Term | type[Term]] = ()) -> Energy:
    """Read an energy. The file holds no code and imports nothing.

    Args:
        path: A file written by `save` or `jaxtrack fit`, of any release.
        terms: Your own terms that the file uses. Numbers, text and arrays come from the file, so the class
            is enough, unless a field holds a function, such as a network's activation: then pass an instance
            with the same function. One with another function or other shapes is refused.
    """
    manifest, arrays = _read_archive(path)
    try:
        return _restore_energy(manifest, arrays, list(terms))
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
