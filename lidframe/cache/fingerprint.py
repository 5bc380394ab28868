"""What a result depends on besides its data: code, library versions, options and files."""

from functools import cache
from importlib.metadata import PackageNotFoundError, packages_distributions, version
from pathlib import Path
from typing import Any

from lidframe.audio.sources import hash_content
from lidframe.components.base import Component, get_sample_rate
from lidframe.components.options import map_paths
from lidframe.components.source_code import (
    CORE_PACKAGE,
    find_defining_modules,
    find_source_file,
    get_methods,
    is_installed,
    read_sources,
)
from lidframe.errors import LidframeError
from lidframe.storage.archive import compute_digest


def compute_component_fingerprint(component: Component) -> str:
    """Hash a prepared component. A file that an option names counts by its contents."""
    classes: list[type] = [cls for cls in type(component).__mro__ if cls is not object]
    options = map_paths(component.get_params(), _hash_files)
    return compute_digest(
        list(map(_hash_class, classes)), options, get_sample_rate(component), component.get_state()
    )


def compute_code_fingerprint(module: str) -> str:
    """Hash the source of `module` and of all that it imports. Installed libraries count by their versions."""
    versions: dict[str, str] = {}

    def should_follow(package: str) -> bool:
        is_own = package in (module.partition(".")[0], CORE_PACKAGE)
        # The code of an editable install can change while its version stays the same.
        if not is_own and is_installed(package) and (installed := _get_installed_version(package)):
            versions[package] = installed
        return package not in versions

    hashes = {name: hash_content(source) for name, source in read_sources(module, should_follow).items()}
    return compute_digest(sorted((hashes | versions).items()))


def _hash_files(path: Path) -> list[str]:
    if not path.exists():
        raise LidframeError(f"{path}: no such file. In a recipe, paths are relative to the recipe.")
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [hash_content(file) for file in files if file.is_file()]


@cache
def _hash_class(cls: type) -> Any:
    if find_source_file(cls.__module__):
        return cls.__qualname__, compute_code_fingerprint(cls.__module__)
    import cloudpickle

    # A class that is defined in a notebook or at the prompt has no source file.
    methods = get_methods(cls)
    names = {name for method in methods for name in method.__code__.co_names}
    values = [
        method.__globals__[name] for method in methods for name in sorted(names & method.__globals__.keys())
    ]
    modules = {getattr(value, "__module__", None) or getattr(value, "__name__", "") for value in values}
    modules |= find_defining_modules(names)
    pickled = cloudpickle.dumps((cls, [method.__code__ for method in methods]))
    return hash_content(pickled), [
        compute_code_fingerprint(name) for name in sorted(modules - {"", CORE_PACKAGE})
    ]


@cache
def _get_installed_version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return " ".join(sorted(set(map(version, _get_distributions().get(package, [])))))


_get_distributions = cache(packages_distributions)
