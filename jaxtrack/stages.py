"""Compile the stages of a computation separately and side by side, each for the shapes that it depends on."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, lru_cache
from typing import Any, NamedTuple

import jax

from jaxtrack import devices, traces
from jaxtrack.threads import count_cores

MAX_PROGRAM_COUNT = 256  # The compiled programs that each stage keeps.
_compiler_pool = ThreadPoolExecutor(max(min(count_cores(), 4), 2), "jaxtrack-compile")


class _Program(NamedTuple):
    executable: Future[jax.stages.Compiled]
    output_shapes: Any


@cache
def _canonicalize_dtype(dtype: Any, is_x64: bool) -> Any:
    """JAX's own function takes several times as long. `is_x64` is the setting that it reads."""
    return jax.dtypes.canonicalize_dtype(dtype)


class Stage[Output]:
    """Like `equinox.filter_jit`, but it can compile in the background, and keeps its traces within `traces.kept_in`.

    `Packed` arguments are unpacked. With `donate_first`, the first argument's buffers are updated in place.
    """

    def __init__(self, function: Callable[..., Output], donate_first: bool = False) -> None:
        self.function, self.donate_first = function, donate_first
        self._get_program = lru_cache(MAX_PROGRAM_COUNT)(self._start_compiling)

    def _start_compiling(
        self, structure: Any, constants: tuple[Any, ...], shapes: tuple[Any, ...], settings: Any
    ) -> _Program:
        def call_flat(*arrays: Any) -> Output:
            remaining = iter(arrays)
            arguments = structure.unflatten(next(remaining) if each is None else each for each in constants)
            return self.function(
                *(each.unpack() if isinstance(each, devices.Packed) else each for each in arguments)
            )

        def run(*arrays: Any) -> Output:
            return traces.call_traced(call_flat, arrays, (self.function.__qualname__, structure, constants))

        run.__name__ = self.function.__name__
        donated = tuple(range(structure.children()[0].num_leaves * self.donate_first))
        lowered = jax.jit(run, donate_argnums=donated).lower(
            *(jax.ShapeDtypeStruct(*each) for each in shapes)
        )
        return _Program(_compiler_pool.submit(lowered.compile), lowered.out_info)

    def _find_program(self, arguments: tuple[Any, ...]) -> tuple[_Program, list[Any]]:
        leaves, structure = jax.tree.flatten(arguments)
        arrays = [leaf for leaf in leaves if hasattr(leaf, "dtype")]
        constants = tuple([None if hasattr(leaf, "dtype") else leaf for leaf in leaves])
        is_x64 = jax.config.jax_enable_x64
        shapes = tuple([(each.shape, _canonicalize_dtype(each.dtype, is_x64)) for each in arrays])
        return self._get_program(
            structure, constants, shapes, (is_x64, jax.config.jax_default_device)
        ), arrays

    def precompile(self, *arguments: Any) -> Output:
        """Start compiling for `arguments`, whose arrays may be mere shapes. Returns the shapes of the output."""
        return self._find_program(arguments)[0].output_shapes

    def __call__(self, *arguments: Any) -> Output:
        program, arrays = self._find_program(arguments)
        return program.executable.result()(*arrays)
