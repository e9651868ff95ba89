"""Reading the JSON files of a Firebase project, which may hold comments."""

import re
from pathlib import Path
from typing import Any

import pyjson5

from firebrick.model.errors import SetupError


def parse(data: bytes, source: str | Path) -> Any:
    """The content of a file. A syntax error names the file and the line."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{source}:{line}: this is not UTF-8 text; save the file as UTF-8") from None
    try:
        return pyjson5.decode(text)
    except pyjson5.Json5DecoderException as error:
        message = error.message or ""
        near = re.search(r" near (\d+)", message)
        line = text.count("\n", 0, int(near[1]) - 1 if near else len(text)) + 1
        problem = re.sub(r" near \d+", "", message)
        problem = re.sub(r"U\+([0-9a-fA-F]+)", lambda code: repr(chr(int(code[1], 16))), problem).replace("b'", "'")
        raise SetupError(f"{source}:{line}: invalid JSON: {problem}") from None
