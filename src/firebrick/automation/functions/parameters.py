"""A codebase's parameters. Where an option depends on one, the manifest has `{{ params.NAME }}` or a comparison."""

import json
import re
from collections.abc import Mapping
from typing import Any

from firebrick.model.errors import InvalidArgument, excerpt

_EMBEDDED = re.compile(r"\{\{ (.+?) \}\}")
_OPERAND = r"""(params\.\w+|"[^"]*"|[\w.-]+)"""
_EXPRESSION = re.compile(rf"{_OPERAND}(?: ([=!]=) {_OPERAND})?(?: \? {_OPERAND} : {_OPERAND})?")


def defaults(manifest: Any, variables: Mapping[str, str]) -> dict[str, str]:
    """The variables that a deploy to Google would add: an SDK does not fall back on a default by itself."""
    found: dict[str, str] = {}
    for parameter in manifest.get("params") or ():
        if parameter["name"] not in variables and (default := parameter.get("default")) is not None:
            text = default if isinstance(default, str) else json.dumps(default)
            found[parameter["name"]] = _EMBEDDED.sub(
                lambda part: _evaluate(part[1], {**variables, **found}) or "", text
            )
    return found


def resolve(value: Any, variables: Mapping[str, str]) -> str:
    """An option as text; empty if it is unset. Raises InvalidArgument."""

    def evaluate(part: re.Match[str]) -> str:
        if (result := _evaluate(part[1], variables)) is None:
            raise InvalidArgument(f"{excerpt(part[1])} has no value")
        return result

    return "" if value is None else _EMBEDDED.sub(evaluate, value if isinstance(value, str) else json.dumps(value))


def _evaluate(expression: str, variables: Mapping[str, str]) -> str | None:
    def value(operand: str) -> str | None:
        if operand == "params.PROJECT_ID":
            return variables["GCLOUD_PROJECT"]
        return variables.get(operand.removeprefix("params.")) if operand.startswith("params.") else operand.strip('"')

    if not (found := _EXPRESSION.fullmatch(expression)):
        return None
    left, comparison, right, if_true, if_false = found.groups()
    result = json.dumps((value(left) == value(right)) == (comparison == "==")) if comparison else value(left)
    return value(if_true if result == "true" else if_false) if if_true else result
