"""Spread a batch over every device, on one machine or on several."""

import math
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from jaxtrack.threads import count_cores

PerDevice = Callable[[PyTree, PyTree], PyTree]
WHOLE, SPLIT = PartitionSpec(), PartitionSpec("batch")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed:
    """A tree as one buffer for each dtype. Sending an array costs the same however small it is, and an energy
    or a problem has hundreds."""

    buffers: dict[str, np.ndarray]
    layout: Any = field(metadata={"static": True})

    @classmethod
    def pack(cls, tree: PyTree) -> "Packed":
        leaves, structure = jax.tree.flatten(tree)
        groups, entries = defaultdict(list), []
        for leaf in leaves:
            if eqx.is_array(leaf):
                groups[leaf.dtype.char].append(leaf)
                entries.append((leaf.dtype.char, leaf.shape))
            else:
                entries.append((None, leaf))
        buffers = {kind: np.concatenate(parts, axis=None) for kind, parts in groups.items()}
        return cls(buffers, (structure, tuple(entries)))

    def unpack(self) -> PyTree:
        structure, entries = self.layout
        used, leaves = dict.fromkeys(self.buffers, 0), []
        for kind, entry in entries:
            if kind is not None:
                start, used[kind] = used[kind], used[kind] + math.prod(entry)
            leaves.append(entry if kind is None else self.buffers[kind][start : used[kind]].reshape(entry))
        return jax.tree.unflatten(structure, leaves)


def count() -> int:
    """How many devices share the work: those of all processes, once `jax.distributed` is initialised."""
    return jax.device_count()


def callers() -> ThreadPoolExecutor:
    """Threads to call the devices from. A call keeps one core busy, so a CPU takes several at once; but
    processes must keep in step."""
    workers = 1 if jax.process_count() > 1 else max(count_cores() // count(), 2)
    return ThreadPoolExecutor(workers, "jaxtrack")


def _get_mesh() -> Mesh:
    return Mesh(np.array(jax.devices()), ("batch",))


def sharded(function: PerDevice) -> PerDevice:
    """The part of `spread` that runs on the devices: pure JAX, for `jax.jit` and `jax.export`."""

    def on_all(shared: PyTree, batch: PyTree) -> PyTree:
        arrays, static = eqx.partition(shared, eqx.is_array)
        return jax.shard_map(
            lambda arrays, batch: function(eqx.combine(arrays, static), batch),
            mesh=_get_mesh(),
            in_specs=(WHOLE, SPLIT),
            out_specs=SPLIT,
            check_vma=False,
        )(arrays, batch)

    return on_all


def spread(function: PerDevice, **jit_options: Any) -> PerDevice:
    """Compile `function(shared, batch)` to run on every device, each with its share of `batch`.

    The arrays of `batch` are split along their leading axis, whose length must be a multiple of
    `count()`. Every device gets all of `shared`, whose leaves that are not arrays are static, as in
    `equinox.filter_jit`. The devices' results are joined along their leading axis and come back as
    NumPy arrays. With several processes, each makes the same call and each gets the whole result.
    """
    compiled = eqx.filter_jit(sharded(function), **jit_options)

    def run(shared: PyTree, batch: PyTree) -> PyTree:
        if count() > 1:
            shared, batch = _distribute_arrays(shared, WHOLE), _distribute_arrays(batch, SPLIT)
        result = compiled(shared, batch)
        if jax.process_count() > 1:
            return multihost_utils.process_allgather(result, tiled=True)
        return jax.device_get(result)

    return run


def _distribute_arrays(tree: PyTree, spec: PartitionSpec) -> PyTree:
    """Put the arrays of a tree on the devices; each process sends its own share."""
    sharding = NamedSharding(_get_mesh(), spec)

    def distribute_leaf(leaf: Any) -> Any:
        if not eqx.is_array(leaf):
            return leaf
        return jax.make_array_from_callback(leaf.shape, sharding, np.asarray(leaf).__getitem__)

    return jax.tree.map(distribute_leaf, tree)
