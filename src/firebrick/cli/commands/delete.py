import json
from typing import Any

import click

from firebrick.cli.client import Target, target_options
from firebrick.model import paths
from firebrick.model.errors import InvalidArgument

_PAGE = 300
_FIRST_ID = f"__id{-(2**63)}__"  # sorts before every other


@click.command()
@click.argument("path")
@click.option("--recursive", "-r", is_flag=True, help="Delete a collection, or a document's subcollections too.")
@click.option("--json", "as_json", is_flag=True, help="Print the count as JSON.")
@target_options
def delete(target: Target, path: str, recursive: bool, as_json: bool) -> None:
    """Delete a document, or with --recursive everything at and under a path."""
    from firebrick.cli import documents
    from firebrick.model import protos
    from firebrick.transfer import progress

    path, is_document = documents.path(path)
    if not (is_document or recursive):
        raise InvalidArgument(f"{path} is a collection. To delete all that is in it, give --recursive.")
    name, count = paths.document_name(target.name, path), 0
    if recursive:
        query = protos.StructuredQuery(**_descendants(name, is_document))
        while found := documents.run(target, path if is_document else paths.parent_of(path), query):
            count += _delete(target, [document.name for document in found])
            query.start_at.CopyFrom(protos.Cursor(values=[{"reference_value": found[-1].name}]))
    if is_document:
        (looked_up,) = target.call("POST", f"{target.documents()}:batchGet", {"documents": [name]})
        count += _delete(target, [name]) if "found" in looked_up else 0
    click.echo(json.dumps({"deleted": count}) if as_json else f"Deleted {progress.documents(count)}")


def _descendants(name: str, is_document: bool) -> dict[str, Any]:
    """A query for a page of names, at any depth."""
    by_name = {"field_path": "__name__"}
    query: dict[str, Any] = {
        "select": {"fields": [by_name]},
        "from_": [{"all_descendants": True}],
        "order_by": [{"field": by_name}],
        "limit": {"value": _PAGE},
    }
    if not is_document:  # from this collection's first possible document to the next possible collection's
        query["start_at"] = {"values": [{"reference_value": f"{name}/{_FIRST_ID}"}], "before": True}
        query["end_at"] = {"values": [{"reference_value": f"{name}\x00/{_FIRST_ID}"}], "before": True}
    return query


def _delete(target: Target, names: list[str]) -> int:
    try:
        target.call("POST", f"{target.documents()}:commit", {"writes": [{"delete": name} for name in names]})
    except InvalidArgument:  # large documents make too large a commit
        if len(names) == 1:
            raise
        return _delete(target, names[::2]) + _delete(target, names[1::2])
    return len(names)
