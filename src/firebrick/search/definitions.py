"""What a search index holds. Several of the Config's indexes may come to the same one."""

from collections.abc import Sequence
from typing import TypeAlias

from msgspec import Struct

from firebrick.database.config import EVERY_FIELD, Index, IndexField, IndexSpec
from firebrick.model.paths import FieldPath

_STEMMERS = {
    "ar": "arabic",
    "da": "danish",
    "de": "german",
    "el": "greek",
    "en": "english",
    "es": "spanish",
    "fi": "finnish",
    "fr": "french",
    "hu": "hungarian",
    "it": "italian",
    "nb": "norwegian",
    "nl": "dutch",
    "nn": "norwegian",
    "no": "norwegian",
    "pt": "portuguese",
    "ro": "romanian",
    "ru": "russian",
    "sv": "swedish",
    "ta": "tamil",
    "tr": "turkish",
}


class Vectors(Struct, frozen=True, tag=True):
    """The vectors of one dimension in one field, in all collections with an id."""

    collection_id: str
    field: FieldPath
    dimension: int

    @property
    def fields(self) -> tuple[FieldPath, ...]:
        return (self.field,)

    def spec(self) -> IndexSpec:
        return IndexSpec(self.collection_id, True, (IndexField(self.field, "vector", self.dimension),))


class Text(Struct, frozen=True, tag=True):
    """The strings in and below some fields, in all collections with an id, stemmed for one language."""

    collection_id: str
    fields: tuple[FieldPath, ...]
    stemmer: str

    def spec(self) -> IndexSpec:
        """As an automatic index. It takes its fields from the declared ones, if there are any."""
        language = next(code for code, stemmer in _STEMMERS.items() if stemmer == self.stemmer)
        return IndexSpec(self.collection_id, True, (IndexField(EVERY_FIELD, "search"),), language=language)


Definition: TypeAlias = Vectors | Text


def definition_of(spec: IndexSpec, indexes: Sequence[Index]) -> Definition | None:
    last = spec.fields[-1]
    if last.mode == "vector":
        return Vectors(spec.collection_id, last.path, last.dimension)
    return text_in(spec.collection_id, spec.language or "en", indexes)[0] if _text_fields(spec) else None


def text_in(collection_id: str, language: str, indexes: Sequence[Index]) -> tuple[Text, bool]:
    """What a search looks at, and whether its language has stems. Without a text index, that is every string."""
    live = (index for index in indexes if index.origin != "auto" and not index.dropped)
    declared = [index.spec for index in live if index.spec.collection_id == collection_id and _text_fields(index.spec)]
    fields = tuple(sorted({path for spec in declared for path in _text_fields(spec)})) or (EVERY_FIELD,)
    usual = (declared[0].language if declared else "") or "en"
    stemmer = _stemmer_of(language or usual)
    return Text(collection_id, fields, stemmer or _stemmer_of(usual) or "english"), bool(stemmer)


def _text_fields(spec: IndexSpec) -> list[FieldPath]:
    return [field.path for field in spec.fields if field.mode == "search" and field.geo != "only"]


def _stemmer_of(language: str) -> str:
    return _STEMMERS.get(language.partition("-")[0].lower(), "")
