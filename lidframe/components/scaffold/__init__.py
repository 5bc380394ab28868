"""The files of a new plugin package."""

import re
from pathlib import Path

import jinja2

from lidframe.components.registry import HOOKS, Registry
from lidframe.errors import LidframeError


def write_plugin(name: str, kind: str, directory: Path) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name):
        raise LidframeError(
            f"{name!r} can't name a plugin. Use letters, digits and hyphens, as in my-filter."
        )
    module = "lidframe_" + name.lower().replace("-", "_")
    if any(entry.name == name for entry in Registry().entries) or module in (
        "lidframe_plugins",
        "lidframe_recipes",
    ):
        raise LidframeError(f"the name {name!r} is taken. Choose another.")
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise LidframeError(f"{directory} already holds files. Choose another name, or another --folder.")
    class_name = "".join(word.capitalize() for word in re.split("[-_]", name))
    context = {
        "name": name,
        "kind": kind,
        "module": module,
        "class_name": class_name + "Component" * (class_name in ("None", "True", "False", "Any", "Self")),
        "hook": next(hook for hook, role in HOOKS.items() if role == kind),
    }
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), keep_trailing_newline=True, trim_blocks=True
    )
    files = {
        "pyproject.toml": "pyproject.toml",
        "recipe.toml": "recipe.toml",
        "plugin.py": f"{module}.py",
        "test.py": f"test_{module}.py",
    }
    directory.mkdir(parents=True, exist_ok=True)
    for template, file in files.items():
        with (directory / file).open("x", encoding="utf-8") as output:
            output.write(templates.get_template(f"{template}.jinja").render(context))
