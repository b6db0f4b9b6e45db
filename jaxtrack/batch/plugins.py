"""Users' terms for the command: modules named by `--plugin`, and installed entry points."""

import importlib
import site
import sys
from collections.abc import Sequence
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from jaxtrack.energy import Energy, Term, default_energy
from jaxtrack.errors import InputError
from jaxtrack.io.models import UnknownTermError, load
from jaxtrack.io.records import compute_digest, digest_value
from jaxtrack.io.safety import note

ENTRY_POINT_GROUP = "jaxtrack.plugins"


class LoadedEnergy(NamedTuple):
    """The `energy` (None for the default), a `digest` of the model and plugin files, and whether plugins ran."""

    energy: Energy | None
    digest: str
    has_plugins: bool


def import_plugin(name: str, working_directory: Path) -> ModuleType:
    """Import an entry point, a module or a `.py` file. Modules are also sought in `working_directory`."""
    installed = entry_points(group=ENTRY_POINT_GROUP, name=name)
    directory, module_name = working_directory, installed[name].module if installed else name
    path = working_directory / Path(name).expanduser()
    if is_file := name.endswith(".py"):
        if not path.is_file():
            raise InputError(f"--plugin {name}: no such file")
        directory, module_name = path.parent, path.stem
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise InputError(f"--plugin {name} cannot be imported: {type(error).__name__}: {error}") from error
    if is_file and not (module.__file__ and path.samefile(module.__file__)):
        raise InputError(f"--plugin {name} has the name of another module, {module!r}; rename the file")
    return module


def _get_term_classes(module: ModuleType) -> list[type[Term]]:
    """The public classes of terms in the module, other than jaxtrack's."""
    return [
        each
        for name, each in vars(module).items()
        if isinstance(each, type)
        and issubclass(each, Term)
        and not name.startswith("_")
        and each.__module__.partition(".")[0] != "jaxtrack"
    ]


def _get_declared_terms(module: ModuleType) -> Energy:
    """The module's `TERMS` as one energy, which is empty if there are none."""
    declared = getattr(module, "TERMS", [])
    energy = Energy([])
    for each in declared if isinstance(declared, list | tuple) else [declared]:
        energy += each
    return energy


def _create_terms(module: ModuleType) -> Energy:
    """What the plugin adds: its `TERMS`, or else an instance of each class that is not a base of another."""
    if hasattr(module, "TERMS"):
        return _get_declared_terms(module)
    classes = _get_term_classes(module)
    if not classes:
        raise InputError(f"--plugin {module.__name__} defines neither TERMS nor a subclass of jaxtrack.Term")
    try:
        return Energy([each() for each in classes if not any(each in other.__mro__[1:] for other in classes)])
    except TypeError as error:
        raise InputError(f"--plugin {module.__name__}: {error}; list instances in TERMS") from error


def _get_templates(modules: Sequence[ModuleType]) -> list[Any]:
    return [
        each
        for module in modules
        for each in (*_get_declared_terms(module).terms, *_get_term_classes(module))
    ]


def _import_installed_plugins(working_directory: Path) -> list[ModuleType]:
    modules = []
    for name in sorted(entry_points(group=ENTRY_POINT_GROUP).names):
        try:
            modules.append(import_plugin(name, working_directory))
        except InputError as error:
            note(f"{error}.")
    return modules


@cache  # The digest must describe the code that was imported, even if the files change later.
def _digest_source(module: ModuleType) -> list[tuple[str, str]]:
    """Digests of the plugin's package and, unless it is installed, of the modules imported from beside it."""

    def get_location(top_level: ModuleType) -> Path:
        attributes = vars(top_level)  # Attribute access would trigger lazy imports.
        return Path(next(iter(attributes.get("__path__", ())), attributes.get("__file__") or ""))

    package_name = module.__name__.partition(".")[0]
    locations = {package_name: get_location(sys.modules[package_name])}
    root = locations[package_name].parent
    if str(root) not in (*site.getsitepackages(), site.getusersitepackages()):
        for name, each in list(sys.modules.items()):
            is_top_level = isinstance(each, ModuleType) and "." not in name and not name.startswith("__")
            if is_top_level and get_location(each).parent == root:
                locations[name] = get_location(each)
    return sorted((name, compute_digest(path)) for name, path in locations.items())


def load_energy(
    model: Path | None, plugins: Sequence[str], working_directory: Path | None = None
) -> LoadedEnergy:
    """The energy that `--model` and `--plugin` describe.

    Each plugin's terms are added to the model or the default energy, unless the model already uses the plugin.
    Installed plugins are imported only if the model has a term that is not found otherwise.
    """
    directory = working_directory or Path.cwd()
    modules = [import_plugin(name, directory) for name in dict.fromkeys(plugins)]
    energy, installed = None, []
    if model:
        try:
            energy = load(model, _get_templates(modules))
        except UnknownTermError:
            installed = [each for each in _import_installed_plugins(directory) if each not in modules]
            energy = load(model, _get_templates(modules + installed))
    model_classes = {type(term) for term in energy.terms} if energy else set()
    for module in modules:
        own_classes = {each if isinstance(each, type) else type(each) for each in _get_templates([module])}
        if not any(each.__module__.partition(".")[0] != "jaxtrack" for each in model_classes & own_classes):
            energy = (energy or default_energy()) + _create_terms(module)
    digest = digest_value(
        [model and compute_digest(model), [_digest_source(each) for each in modules + installed]]
    )
    return LoadedEnergy(energy, digest, bool(modules or installed))
