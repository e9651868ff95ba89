"""Kinds of argument that several commands take."""

import re
from datetime import date, datetime
from pathlib import Path
from typing import Any

import click


class Place(click.ParamType):  # type: ignore[type-arg]
    """As `places` takes it. Making a folder called `gs:` of another tool's URL would pass for success."""

    name = "place"

    def __init__(self, may_be_pipe: bool = False) -> None:
        self._may_be_pipe = may_be_pipe

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        is_foreign = "://" in value and not value.startswith("s3://")
        if is_foreign or not value or (value == "-" and not self._may_be_pipe):
            self.fail(f"{value!r} is not a file or folder on this machine, or an s3:// URL.", param, ctx)
        return str(value)


class Time(click.ParamType):  # type: ignore[type-arg]
    """ISO 8601, or only a time of today. Without a zone it is in this machine's. It becomes microseconds since 1970."""

    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        from firebrick.model import clock

        text = f"{date.today()}T{'0' * (value[1] == ':')}{value}" if re.match(r"\d\d?:\d\d", value) else value
        try:
            moment = datetime.fromisoformat(text)
            return clock.from_datetime(moment if moment.tzinfo else moment.astimezone())
        except (ValueError, OverflowError):
            self.fail(f"{value!r} is not a time such as 09:30, '2025-03-01 09:30' or 2025-03-01T09:30:00Z.", param, ctx)


class LocalPath(click.Path):
    """Other tools take a URL or a dash here. Making a folder called `gs:` of one would pass for success."""

    def __init__(self, dir_okay: bool = True) -> None:
        super().__init__(path_type=Path, dir_okay=dir_okay)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "-" or "://" in str(value):
            self.fail(f"{value!r} is not a file or folder on this machine.", param, ctx)
        return super().convert(value, param, ctx)
