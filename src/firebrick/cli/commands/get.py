import json

import click

from firebrick.cli.client import Target, target_options


@click.command()
@click.argument("path", default="")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@target_options
def get(target: Target, path: str, as_json: bool) -> None:
    """Show a document or a collection. With no PATH, list the top-level collections."""
    from firebrick.cli import display, documents
    from firebrick.model import paths, protos

    if not path.strip("/"):
        ids = _collection_ids(target)
        click.echo(json.dumps(ids) if as_json else "\n".join(map(display.printable, ids)) or "No collections.")
        return
    path, is_document = documents.path(path)
    if is_document:
        documents.show_one(documents.parsed(target.call("GET", target.documents(path))), as_json)
    else:
        query = protos.StructuredQuery(from_=[{"collection_id": paths.id_of(path)}])
        documents.show_query(target, paths.parent_of(path), query, as_json)


def _collection_ids(target: Target) -> list[str]:
    ids: list[str] = []
    page = {"nextPageToken": ""}
    while "nextPageToken" in page:
        page = target.call("POST", f"{target.documents()}:listCollectionIds", {"pageToken": page["nextPageToken"]})
        ids += page.get("collectionIds", [])
    return ids
