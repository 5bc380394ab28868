"""Declaring, describing and validating a component's options."""

import dataclasses
import json
import re
from annotationlib import Format
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args, get_type_hints

from lidframe.errors import LidframeError, build_unknown_name_error

#: pydantic's error types for a value that should be a list. For `Sequence`, it also uses `is_instance_of`.
_LIST_ERROR_TYPES = {"sequence_str", "list_type", "tuple_type", "set_type", "frozen_set_type"}


def option[T](default: T, doc: str, **limits: float) -> T:
    """Declare a component's option, as in `rank: int = lidframe.option(40, "Directions removed.", ge=0)`.

    Args:
        default: Its value where a recipe gives none.
        doc: One line of help, for `lidframe plugins`.
        limits: Any of `gt`, `ge`, `lt` and `le`. Values are checked against these and the annotated type.

    Returns:
        The declaration, which on an instance is the value.
    """
    return dataclasses.field(default=default, metadata={"doc": doc, "limits": limits})


class Option(NamedTuple):
    """One declared option."""

    annotation: Any
    default: Any
    doc: str
    limits: Mapping[str, float]


def get_declared_options(dataclass: type) -> dict[str, Option]:
    hints = get_type_hints(dataclass, format=Format.FORWARDREF)
    return {
        field.name: Option(
            hints[field.name], field.default, field.metadata.get("doc", ""), field.metadata.get("limits", {})
        )
        for field in dataclasses.fields(dataclass)
        if field.init
    }


def validate_options(dataclass: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` converted to the declared types. TOML has no null, so "none" stands for None."""
    reject_retired_options(dataclass, values)
    declared = get_declared_options(dataclass)
    converted = {}
    for name, value in values.items():
        if name not in declared:
            raise build_unknown_name_error("option", name, declared)
        spec = declared[name]
        if isinstance(value, str) and value.lower() == "none" and type(None) in get_args(spec.annotation):
            value = None
        is_default = type(value) is type(spec.default) and value == spec.default
        converted[name] = value if is_default else _convert_value(name, value, spec)
    return converted


def reject_retired_options(dataclass: type, values: Mapping[str, Any]) -> None:
    for name, remedy in getattr(dataclass, "retired_options", {}).items():
        if name in values:
            raise LidframeError(f"the option {name} is gone. {remedy}")


def map_paths(value: Any, function: Callable[[Any], Any], path_type: type = Path) -> Any:
    """Return an option's `value` with `function` applied to each `path_type` in it."""
    if isinstance(value, path_type):
        return function(value)
    if type(value) in (list, tuple):
        return type(value)(map_paths(item, function, path_type) for item in value)
    if type(value) is dict:
        return {key: map_paths(item, function, path_type) for key, item in value.items()}
    return value


def _convert_value(name: str, value: Any, spec: Option) -> Any:
    from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError

    limits: Any = spec.limits
    config = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True, coerce_numbers_to_str=True)
    constrained: Any = Annotated[spec.annotation, Field(**limits)]
    try:
        validate = TypeAdapter(constrained, config=config).validate_python
        return validate(value := map_paths(value, str))
    except ValidationError as error:
        problem = _describe_errors(error.errors(), value, _build_list_example(value, spec.default, validate))
        raise LidframeError(f"option {name} is {value!r}; {problem}.") from None
    except PydanticUserError:
        raise LidframeError(
            f"the type of option {name} is undefined at run time. Import it outside `if TYPE_CHECKING`."
        ) from None


def _describe_errors(errors: list[Any], value: Any, list_example: str) -> str:
    """Describe pydantic's `errors` for the innermost invalid input: the value, or one of its items."""
    innermost = max(errors, key=lambda error: len(error["loc"]))
    requirements = []
    for error in (error for error in errors if error["input"] is innermost["input"]):
        if error["type"] in _LIST_ERROR_TYPES or error.get("ctx", {}).get("class") == "Sequence":
            requirements.append(f"a list in square brackets{list_example}")
        elif error["type"] == "dict_type":
            requirements.append("a table in braces, as in {NAME = VALUE}")
        elif match := re.match(r"Input should be (.+?)(, (unable|got) .*)?$", error["msg"]):
            requirements.append(match[1].replace("a valid integer", "an integer").replace("a valid ", "a "))
        else:
            return str(error["msg"][0].lower() + error["msg"][1:].rstrip("."))
    subject = "it" if innermost["input"] is value else f"its item {innermost['input']!r}"
    return f"{subject} should be {' or '.join(dict.fromkeys(requirements))}"


def _build_list_example(value: Any, default: Any, validate: Callable[[Any], Any]) -> str:
    """The list that `value` probably means, as [1, 2] for "1,2"; or else the default, if that is a list."""
    items = re.findall(r"""[^\s,;'"()\[\]]+""", str(value))
    numbers = [json.loads(item) if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", item) else item for item in items]
    for example in (numbers, default):
        with suppress(TypeError, ValueError):
            if example and isinstance(example, list | tuple) and validate(example):
                return f", such as {json.dumps(example, ensure_ascii=False)}"
    return ""
