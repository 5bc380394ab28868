"""Importing a plugin from a Python file, with its sibling modules."""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from lidframe.errors import LidframeError

#: The directories that plugin files have added to `sys.path`, and the modules last imported from one.
_plugin_directories: list[str] = []
_sibling_modules: set[str] = set()


def import_file(path: Path) -> ModuleType:
    """Each call reloads the file and its siblings, so that the code that runs is the code that is hashed."""
    import cloudpickle

    spec = importlib.util.spec_from_file_location(f"lidframe_file_{path.stem}", path)
    if spec is None or not path.is_file():
        raise LidframeError(f"{path} is not a Python file")
    directory = path.resolve().parent
    while _sibling_modules:
        sys.modules.pop(_sibling_modules.pop(), None)
    if str(directory) in _plugin_directories or str(directory) not in sys.path:
        # After the libraries, which a sibling must not shadow, but before other plugins' directories.
        _plugin_directories[:] = dict.fromkeys([str(directory), *_plugin_directories])
        sys.path[:] = [
            *(entry for entry in sys.path if entry not in _plugin_directories),
            *_plugin_directories,
        ]
    importlib.invalidate_caches()
    preloaded = set(sys.modules)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Cached bytecode would miss an edit made within the same second.
    original_flag, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    finally:
        sys.dont_write_bytecode = original_flag
        imported = sys.modules.keys() - preloaded
        _sibling_modules.update(name for name in imported if _is_in_directory(name, directory))
    for name in (spec.name, *_sibling_modules):
        cloudpickle.register_pickle_by_value(sys.modules[name])  # workers can't import it by name
    return module


def _is_in_directory(module: str, directory: Path) -> bool:
    package = module.partition(".")[0]
    file = Path(getattr(sys.modules[module], "__file__", None) or "").resolve()
    return file == directory / f"{package}.py" or directory / package in file.parents
