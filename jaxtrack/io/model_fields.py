"""The fields of a term as JSON and arrays, and back.

Data is stored. Code is not: a function is described well enough to recognise it, and is taken from a
template instance on loading.
"""

import copy
import dataclasses
import re
import warnings
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxtrack.errors import InputError

PROBE_INPUT = np.array([-7.0, -2.0, -0.5, 0.25, 1.0, 3.0, 7.0], dtype=np.float32)
_SCALAR_TYPES = (type(None), bool, int, float, str)
_SEQUENCE_TYPES = {"tuple": tuple, "list": list}


def _probe_function(function: Any) -> list[float] | None:
    """The values on `PROBE_INPUT`, which identify an activation whatever its name. None if it takes no vector."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return np.nan_to_num(np.asarray(function(jnp.asarray(PROBE_INPUT)), dtype=float)).ravel().tolist()
    except Exception:
        return None


def _describe_code(value: Any) -> dict[str, Any]:
    name = getattr(value, "__name__", None) or re.sub(" at 0x[0-9a-f]+", "", repr(value))
    if isinstance(value, set | frozenset):  # The order in its repr differs between processes.
        name = repr(sorted(map(repr, value)))
    is_function = callable(value) and not isinstance(value, type)
    return {"code": name, "probe": _probe_function(value) if is_function else None}


def _is_same_code(stored: dict[str, Any], given: dict[str, Any]) -> bool:
    if stored["probe"] is None or given["probe"] is None:
        return stored == given
    return len(stored["probe"]) == len(given["probe"]) and np.allclose(
        stored["probe"], given["probe"], 1e-4, 1e-6
    )


def _is_dataclass_instance(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def encode_value(value: Any, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Describe `value` as JSON. Its arrays are added to `arrays`."""
    if eqx.is_array(value):
        key = f"array_{len(arrays)}"
        arrays[key] = np.asarray(value)
        return {"array": key}
    if type(value) in _SCALAR_TYPES:
        return {"value": value}
    if type(value) in _SEQUENCE_TYPES.values():
        return {type(value).__name__: [encode_value(each, arrays) for each in value]}
    if type(value) is dict:
        return {"dict": [[encode_value(each, arrays) for each in item] for item in value.items()]}
    if _is_dataclass_instance(value):
        fields = {
            each.name: encode_value(getattr(value, each.name), arrays) for each in dataclasses.fields(value)
        }
        return {"class": type(value).__name__, "fields": fields}
    leaves = jax.tree.leaves(value)
    if leaves and leaves[0] is not value:  # Another kind of pytree, such as a named tuple.
        return {"leaves": [encode_value(each, arrays) for each in leaves]}
    return _describe_code(value)


def has_only_numbers(term: Any) -> bool:
    """Whether the term has no static field and no leaf other than a number, in any of its modules."""
    if _is_dataclass_instance(term):
        return all(
            not each.metadata.get("static") and has_only_numbers(getattr(term, each.name))
            for each in dataclasses.fields(term)
        )
    return all(eqx.is_array(leaf) or isinstance(leaf, int | float) for leaf in jax.tree.leaves(term))


@dataclasses.dataclass(frozen=True)
class Decoder:
    """Rebuilds values from `encode_value`'s descriptions, with `arrays` and the known `classes` by name."""

    arrays: Mapping[str, np.ndarray]
    classes: Mapping[str, type]

    def decode_value(self, node: dict[str, Any], template: Any, path: str) -> Any:
        """The value that `node` describes. `template` is the same field of an instance, or None."""
        if "value" in node:
            return node["value"]
        if "array" in node:
            array = self.arrays[node["array"]]
            if eqx.is_array(template) and template.shape != array.shape:
                raise InputError(
                    f"{path} was saved with shape {array.shape}, but the template has {template.shape}"
                )
            return array
        for name, sequence_type in _SEQUENCE_TYPES.items():
            if name in node:
                return sequence_type(self._decode_items(node[name], template, path))
        if "dict" in node:
            items = {self.decode_value(key, None, path): value for key, value in node["dict"]}
            templates = template if isinstance(template, dict) else {}
            return {
                key: self.decode_value(each, templates.get(key), f"{path}[{key!r}]")
                for key, each in items.items()
            }
        if "class" in node:
            return self._decode_instance(node, template, path)
        leaves, structure = jax.tree.flatten(template)
        if "leaves" in node and len(leaves) == len(node["leaves"]):
            return jax.tree.unflatten(structure, self._decode_items(node["leaves"], leaves, path))
        if template is None or "leaves" in node:
            raise InputError(
                f"{path} holds code, which a model file does not store; supply an instance that has it"
            )
        if not _is_same_code(node, given := _describe_code(template)):
            raise InputError(
                f"{path} was saved as {node['code']}, but the template has a different {given['code']}"
            )
        return template

    def _decode_items(self, nodes: list[dict[str, Any]], template: Any, path: str) -> list[Any]:
        templates = dict(enumerate(template)) if isinstance(template, tuple | list) else {}
        return [
            self.decode_value(each, templates.get(index), f"{path}[{index}]")
            for index, each in enumerate(nodes)
        ]

    def _decode_instance(self, node: dict[str, Any], template: Any, path: str) -> Any:
        """Fields are set directly, since a constructor's parameters need not be its fields."""
        name = node["class"]
        if type(template).__name__ == name:
            instance = copy.copy(template)
        elif name in self.classes:
            instance, template = object.__new__(self.classes[name]), None
        else:
            raise InputError(f"{path} was saved as an instance of {name}; supply a term that has one there")
        field_names = {each.name for each in dataclasses.fields(instance)}
        required = field_names if template is None else set()
        if mismatched := (node["fields"].keys() - field_names) | (required - node["fields"].keys()):
            raise InputError(
                f"the field {path}.{min(mismatched)} is in only one of the file and the class {name}"
            )
        for field, each in node["fields"].items():
            value = self.decode_value(each, getattr(template, field, None), f"{path}.{field}")
            object.__setattr__(instance, field, value)
        return instance
