"""A write that someone has typed as JSON, to be explained or judged. It means what it would to an SDK."""

from typing import Any, Literal

from firebrick.database import Database, mutations
from firebrick.model import documents, paths, protos
from firebrick.model.errors import InvalidArgument
from firebrick.transfer import plain

Mode = Literal["update", "replace", "delete"]


def mutation_of(database: Database, path: str, mode: Mode, fields: dict[str, Any]) -> mutations.Mutation:
    path = paths.check_document_path(path.strip("/"))
    if mode == "delete":
        return mutations.Mutation(path, "delete")
    document = protos.Document(name=paths.document_name(database.name, path))
    if mode == "replace":
        plain.to_fields(fields, database.name, document.fields)
        return mutations.parse_update(document, database.name, database.config.enterprise)
    updates = {paths.parse_typed_field(name): value for name, value in fields.items()}
    for field, value in updates.items():
        if any(field[:length] in updates for length in range(1, len(field))):
            raise InvalidArgument(f"An update cannot set both {paths.format_field(field)} and a map that holds it.")
        documents.place(document.fields, field).CopyFrom(plain.to_value(value, database.name))
    mutation = mutations.parse_update(document, database.name, database.config.enterprise)
    mutation.mask = mutations.parse_mask(list(map(paths.format_field, updates)))
    return mutation
