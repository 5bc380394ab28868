"""Finding the source files of modules and the modules that they import, without running them."""

import ast
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import FunctionType

from lidframe.storage.archive import compute_digest

CORE_PACKAGE = "lidframe"


@cache
def hash_plugin_source(component_class: type) -> str:
    """Hash the class's module, and what it imports from its package or from files beside it.

    Comments, formatting, paths and library versions don't count, so the hash is the same on every machine.
    Of a script or a notebook, only the class's methods count.
    """
    package = component_class.__module__.partition(".")[0]
    if package == "__main__" or not find_source_file(component_class.__module__):
        with suppress(OSError):
            return compute_digest(
                [inspect.getsource(method).strip() for method in get_methods(component_class)]
            )
        return ""
    root = find_module_paths(package)[0].parent

    def is_own(name: str) -> bool:
        is_sibling = any(path.parent == root for path in find_module_paths(name))
        return name == package or (is_sibling and name != CORE_PACKAGE and not is_installed(name))

    sources = read_sources(component_class.__module__, is_own).values()
    return compute_digest(sorted({ast.unparse(ast.parse(source)) for source in sources}))


def get_methods(cls: type) -> list[FunctionType]:
    """Return the functions that `cls` itself defines, without their decorators."""
    return [inspect.unwrap(value) for value in vars(cls).values() if isinstance(value, FunctionType)]


def read_sources(module: str, should_follow: Callable[[str], bool]) -> dict[str, bytes]:
    """Return the source of `module` and its transitive imports, in the packages that `should_follow`."""
    sources = {}
    visited, pending = set(), [module]
    while pending:
        visited.add(name := pending.pop())
        if should_follow(name.partition(".")[0]) and (path := find_source_file(name)):
            sources[name] = path.read_bytes()
            parent = name if path.stem == "__init__" else name.rpartition(".")[0]
            pending += _find_imports(sources[name], parent) - visited
    return sources


def find_defining_modules(public_names: set[str]) -> set[str]:
    """Return the core's modules that define `public_names`."""
    modules: dict[str, str] = sys.modules[CORE_PACKAGE].MODULE_OF
    return {f"{CORE_PACKAGE}.{modules[name]}" for name in modules if {name, "*"} & public_names}


def is_installed(package: str) -> bool:
    """Return whether `package` was copied to site-packages, as opposed to an editable install."""
    return any(part.endswith("-packages") for path in find_module_paths(package) for part in path.parts)


def find_module_paths(package: str) -> list[Path]:
    """Return a top-level package's directories, or a top-level module's file."""
    module = sys.modules.get(package)
    spec = find_spec(package) if module is None else getattr(module, "__spec__", None)
    file = spec.origin if spec else getattr(module, "__file__", None)
    return [Path(path).absolute() for path in (spec and spec.submodule_search_locations) or [file] if path]


def find_source_file(module: str) -> Path | None:
    package, *submodules = module.split(".")
    stems = [path.joinpath(*submodules) for path in find_module_paths(package)]
    candidates = (path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py")))
    return next((path for path in candidates if path.is_file()), None)


@cache
def _find_imports(source: bytes, parent: str) -> frozenset[str]:
    """Includes imports inside functions, names that may be submodules, and the core's public names."""
    tree, names = ast.parse(source), set[str]()
    for node in _iter_statements(tree):
        if isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), parent)
            names |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
            if base == CORE_PACKAGE:
                names |= find_defining_modules({alias.name for alias in node.names})
        for alias in node.names if isinstance(node, ast.Import) else ():
            names.add(alias.name)
            if alias.name.partition(".")[0] == CORE_PACKAGE:
                uses = (each for each in ast.walk(tree) if isinstance(each, ast.Attribute))
                bound = alias.asname or CORE_PACKAGE
                names |= find_defining_modules({u.attr for u in uses if getattr(u.value, "id", "") == bound})
    # The core's __init__ imports every public name, so only the names that are used count.
    return frozenset(
        name for name in names - {CORE_PACKAGE} if name.partition(".")[0] not in sys.stdlib_module_names
    )


def _iter_statements(node: ast.AST) -> Iterator[ast.AST]:
    """Ten times as fast as `ast.walk`, which also visits every expression."""
    for block in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, block, ()):
            yield child
            yield from _iter_statements(child)
