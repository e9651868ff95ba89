"""Indexes in force, and those that queries lack. A missing-index error's link carries the index's definition."""

import base64
from typing import Annotated, Any
from urllib.parse import urlencode

import msgspec

from firebrick.admin import index_report
from firebrick.console.api import Api, Nothing
from firebrick.database import Database, index_file, indexes
from firebrick.database.config import IndexField, IndexSpec, Mode
from firebrick.insight.doctor.requests import is_declared
from firebrick.model import limits, paths
from firebrick.query.needs import lent_by_groups

_Field = tuple[str, Mode, Annotated[int, msgspec.Meta(ge=0, le=limits.VECTOR_DIMENSIONS)]]  # path, mode, dimension


class Definition(msgspec.Struct):
    collection_id: str
    group: bool
    fields: Annotated[list[_Field], msgspec.Meta(min_length=1)]


def _definition(spec: IndexSpec) -> Definition:
    fields = [(paths.format_field(field.path), field.mode, field.dimension) for field in spec.fields]
    return Definition(spec.collection_id, spec.group, fields)


def link(console_url: str, database: str, spec: IndexSpec) -> str:
    token = base64.urlsafe_b64encode(msgspec.json.encode(_definition(spec)))
    return f"{console_url}/#/indexes?{urlencode({'db': database, 'create': token.rstrip(b'=')}, safe='/')}"


def register(api: Api) -> None:
    api.add_change("create-index", Definition, _create)
    api.add("GET", "indexes", Nothing, _report)


async def _report(database: Database, _: Nothing) -> dict[str, Any]:
    """Its `file` is what ought to be declared. The rest is what is."""
    report, config = await index_report.report(database), database.config
    lent = lent_by_groups(config)
    return report | {
        "overrides": index_file.render((), config.overrides)["fieldOverrides"],
        "missing": [_definition(spec) for spec in config.wanted if spec not in lent and not is_declared(config, spec)],
        "enforced": index_report.is_enforced(database),
    }


async def _create(database: Database, definition: Definition) -> None:
    fields = [IndexField(paths.parse_field(text), mode, dimension) for text, mode, dimension in definition.fields]
    spec = IndexSpec.of(definition.collection_id, definition.group, fields)
    indexes.check_spec(spec)
    await database.configure(lambda config, time: indexes.added(config, spec, "admin", time))
