"""Loading plugins, and finding components by name."""

import os
import re
from collections.abc import Iterable, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, cast

import pluggy

from lidframe import hookspecs
from lidframe.components.base import Backend, Compensation, Component, Frontend, Transform
from lidframe.components.contract import check_kinds
from lidframe.components.fusion import Fusion
from lidframe.components.plugin_file import import_file
from lidframe.components.source_code import CORE_PACKAGE, hash_plugin_source
from lidframe.errors import LidframeError, build_unknown_name_error, format_list

#: A plugin that isn't installed: a Python file, a module with hooks, or one component class.
Plugin = str | os.PathLike[str] | ModuleType | type[Component]

#: The base classes that each hook accepts. Compensation may also work on audio or frames.
_HOOK_BASES: dict[str, tuple[type[Component], ...]] = {
    "lidframe_frontends": (Frontend,),
    "lidframe_transforms": (Transform,),
    "lidframe_compensations": (Compensation, Frontend),
    "lidframe_backends": (Backend,),
}
#: The role of each hook's components.
HOOKS = {hook: bases[0].__name__.lower() for hook, bases in _HOOK_BASES.items()}


class Entry(NamedTuple):
    """A registered component."""

    name: str
    component_class: type[Component]
    role: str
    plugin: str

    def get_source_hash(self) -> str:
        """Empty for a built-in component, whose changes `state_version` tracks."""
        return "" if self.plugin == CORE_PACKAGE else hash_plugin_source(cast(type, self.component_class))


class Registry:
    """The components of every installed plugin, and of `plugins`.

    An installed plugin that fails to load is recorded in `load_errors`, and affects only its own users.
    """

    def __init__(self, plugins: Iterable[Plugin] = ()) -> None:
        self.entries = [Entry("fusion", Fusion, "fusion", CORE_PACKAGE)]
        self.load_errors: list[str] = []
        for point in entry_points(group="lidframe"):
            name = point.dist.name if point.dist else point.name
            try:
                self.entries += _call_hooks(point.load(), name)
            except Exception as error:
                self.load_errors.append(
                    f"{_describe_failure(name, error)} Fix it, or run: pip uninstall {name}"
                )
        for plugin in plugins:
            registered = {entry[:2] for entry in self.entries}
            self.entries += [entry for entry in _load_plugin(plugin) if entry[:2] not in registered]

    @classmethod
    def from_plugins(cls, plugins: Iterable[Plugin] | Registry) -> Registry:
        return plugins if isinstance(plugins, Registry) else cls(plugins)

    def find_conflicts(self) -> dict[str, str]:
        """Return an error message for each name that several plugins register."""
        plugins: dict[str, list[str]] = {}
        for entry in self.entries:
            plugins.setdefault(entry.name, []).append(entry.plugin)
        remedy = "Rename it in one of them, or uninstall one."
        return {
            name: f"the name {name!r} is claimed by the plugins {' and '.join(owners)}. {remedy}"
            for name, owners in plugins.items()
            if len(owners) > 1
        }

    def find_entry(self, name: str) -> Entry:
        if conflict := self.find_conflicts().get(name):
            raise LidframeError(conflict)
        for entry in self.entries:
            if entry.name == name:
                entry.get_source_hash()  # cache it now, since the file may be edited during training
                return entry
        error = build_unknown_name_error("component", name, sorted(entry.name for entry in self.entries))
        raise LidframeError(" ".join([str(error), *self.load_errors]))

    def get_entry(self, component: Component) -> Entry:
        """An unregistered class is named after itself: `MyScaler` is `my-scaler`."""
        matches = (entry for entry in self.entries if entry.component_class is type(component))
        return next(matches, None) or _create_class_entry(type(component))


def _load_plugin(plugin: Plugin) -> list[Entry]:
    if isinstance(plugin, type):
        return [_create_class_entry(plugin)]
    name = plugin.__name__ if isinstance(plugin, ModuleType) else Path(plugin).name
    try:
        return _call_hooks(plugin if isinstance(plugin, ModuleType) else import_file(Path(plugin)), name)
    except Exception as error:
        raise LidframeError(f"{_describe_failure(name, error)} Fix it, and try again.") from error


def _create_class_entry(component_class: type[Component]) -> Entry:
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", component_class.__name__).lower()
    return Entry(name, component_class, "class", f"{component_class.__module__}.{component_class.__name__}")


def _describe_failure(plugin: str, error: Exception) -> str:
    cause = str(error) if isinstance(error, LidframeError) else f"{type(error).__name__}: {error}"
    return f"The plugin {plugin} failed to load: {cause.rstrip('.')}."


def _call_hooks(module: Any, plugin: str) -> list[Entry]:
    manager = pluggy.PluginManager("lidframe")
    manager.add_hookspecs(hookspecs)
    manager.register(module)
    for caller in manager.get_hookcallers(module) or []:
        if caller.name not in HOOKS:
            raise build_unknown_name_error("hook", caller.name, HOOKS)
    entries = []
    for hook, role in HOOKS.items():
        for classes in getattr(manager.hook, hook)():
            if not isinstance(classes, Mapping):
                raise LidframeError(
                    f"{hook} returned {classes!r}; it should return a dict of classes by name"
                )
            for name, component_class in classes.items():
                _check_class(hook, name, component_class)
                entries.append(Entry(name, component_class, role, plugin))
    if not entries:
        raise LidframeError(
            "it offers no component. It needs a function marked @lidframe.hookimpl, "
            f"one of {format_list(HOOKS)}"
        )
    return entries


def _check_class(hook: str, name: str, candidate: Any) -> None:
    valid_hooks = [
        each
        for each, bases in _HOOK_BASES.items()
        if isinstance(candidate, type) and issubclass(candidate, bases)
    ]
    if hook not in valid_hooks:
        remedy = f" Return it from {valid_hooks[0]}, or change its base class" if valid_hooks else ""
        raise LidframeError(
            f"{hook} returned {candidate!r} as {name!r}, which is not a subclass of "
            f"lidframe.{_HOOK_BASES[hook][0].__name__}.{remedy}"
        )
    try:
        check_kinds(candidate)
    except LidframeError as error:
        raise LidframeError(f"in {name!r}, {error}") from None
