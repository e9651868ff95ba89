"""Random requests: `Sensible` makes what an application might send, and `Spoiler` makes that odd."""

import math

from firebrick.model import codec, protos
from firebrick.model.values import GeoPoint, Reference, Timestamp, Vector


class Sensible:
    """Few names and values, so that writes meet each other and filters match."""

    def __init__(self, random, database):
        self.random = random
        self.database = database
        self.root = f"{database}/documents"

    def chance(self, probability):
        return self.random.random() < probability

    def one_of(self, *choices):
        return self.random.choice(choices)

    def some(self, make, most, least=0):
        return [make() for _ in range(self.random.randint(least, most))]

    def perhaps(self, probability, **makers):
        return {name: make() for name, make in makers.items() if self.chance(probability)}

    def collection_id(self):
        return self.one_of("c", "c", "c", "d")

    def document_id(self):
        return self.one_of(*"abcdefgh", "a b", "é", "Z")

    def parent(self):
        return self.root + self.one_of("", "", "", "/c/a")

    def name(self):
        return f"{self.parent()}/{self.collection_id()}/{self.document_id()}"

    def field(self):
        return self.one_of("a", "a", "b", "b", "m", "m.a", "m.b", "`x y`")

    def number(self):
        return self.one_of(0, 1, 1, 2, 2, -1, 1.0, 1.5, -0.0, 2**63 - 1, -(2**63), 2.0**63, math.inf, math.nan)

    def plain(self, depth=2, in_array=False):
        kind = self.random.random()
        if kind < 0.45:
            return self.number()
        if kind < 0.6 and depth and not in_array:
            return self.some(lambda: self.plain(depth - 1, True), 3)
        if kind < 0.7 and depth:
            return {name: self.plain(depth - 1) for name in "ab" if self.chance(0.7)}
        return self.one_of(
            *(None, None, True, False, "", "a", "ab", "\uffff", "😀", b"", b"a", Timestamp(1), Timestamp(-1)),
            *(GeoPoint(1.0, 2.0), Reference(f"{self.root}/c/a"), Vector.of([1.0, 2.0]), Vector.of([3.0])),
        )

    def value(self):
        return codec.encode(self.plain())

    def array(self, most, least=0):
        return {"values": self.some(lambda: codec.encode(self.plain(1, True)), most, least)}

    def document(self):
        fields = {name: self.value() for name in ("a", "b", "x y") if self.chance(0.85)}
        return {"name": self.name(), "fields": fields | {"m": codec.encode({"a": self.plain(1), "b": self.number()})}}

    def mask(self):
        return {"field_paths": self.some(self.field, 3)}

    def transform(self):
        kind = self.one_of("increment", "maximum", "minimum", "append_missing_elements", "remove_all_from_array")
        return {"field_path": self.field(), kind: self.array(3) if "_" in kind else codec.encode(self.number())}

    def precondition(self):
        return self.one_of({"exists": True}, {"exists": True}, {"exists": False}, {"update_time": {"seconds": 1}})

    def write(self):
        write = self.perhaps(0.15, current_document=self.precondition)
        if self.chance(0.15):
            return write | {self.one_of("delete", "delete", "verify"): self.name()}
        if self.chance(0.1):
            return write | {"transform": {"document": self.name(), "field_transforms": self.some(self.transform, 2, 1)}}
        extras = self.perhaps(0.4, update_mask=self.mask, update_transforms=lambda: self.some(self.transform, 3))
        return write | {"update": self.document()} | extras

    def operand(self, field):
        return protos.Value(reference_value=self.name()) if field == "__name__" else self.value()

    def filter(self, depth=2):
        if depth and self.chance(0.35):
            return {
                "composite_filter": {
                    "op": self.one_of(1, 1, 2),
                    "filters": self.some(lambda: self.filter(depth - 1), 2, 1),
                }
            }
        if self.chance(0.12):
            return {"unary_filter": {"op": self.random.randint(2, 5), "field": {"field_path": self.field()}}}
        field, op = "__name__" if self.chance(0.1) else self.field(), self.random.randint(1, 10)
        value = (
            self.operand(field) if op < 8 else {"array_value": {"values": self.some(lambda: self.operand(field), 3, 1)}}
        )
        return {"field_filter": {"field": {"field_path": field}, "op": op, "value": value}}

    def count(self):
        return self.random.randint(0, 4)

    def query(self):
        ordered = self.some(self.field, self.one_of(0, 1, 2)) + ["__name__"] * self.chance(0.2)

        def cursor():
            return {
                "values": [self.operand(f) for f in ordered[: self.random.randint(1, 3)]],
                "before": self.chance(0.5),
            }

        return {
            "from_": [{"collection_id": self.collection_id(), "all_descendants": self.chance(0.3)}],
            "order_by": [{"field": {"field_path": field}, "direction": self.one_of(1, 2)} for field in ordered],
            **self.perhaps(0.75, where=self.filter),
            **self.perhaps(0.3 * bool(ordered), start_at=cursor, end_at=cursor),
            **self.perhaps(
                0.15,
                offset=self.count,
                limit=lambda: {"value": self.count()},
                select=lambda: {"fields": self.some(lambda: {"field_path": self.field()}, 2, 1)},
            ),
        }

    def aggregation(self):
        if self.chance(0.5):
            return {"count": self.perhaps(0.3, up_to=lambda: {"value": 1 + self.count()})}
        return {self.one_of("sum", "avg"): {"field": {"field_path": self.field()}}}

    def nearest(self):
        return {
            "vector_field": {"field_path": self.field()},
            "query_vector": codec.encode(Vector.of([1.0, 0.5])),
            "distance_measure": self.random.randint(1, 3),
            "limit": {"value": 1 + self.count()},
            **self.perhaps(0.5, distance_result_field=self.field, distance_threshold=lambda: {"value": 2.0}),
        }

    def request(self, method):
        query = self.query() | self.perhaps(0.15, find_nearest=self.nearest)
        explain = self.perhaps(0.2, explain_options=lambda: {"analyze": self.chance(0.7)})
        masked = self.perhaps(0.3, mask=self.mask)
        conditional = self.perhaps(0.3, current_document=self.precondition)
        collection = {"parent": self.parent(), "collection_id": self.collection_id()}
        group = {"from_": [{"collection_id": "c", "all_descendants": True}]}
        aggregate = {"structured_query": query, "aggregations": self.some(self.aggregation, 3, 1)}
        fields = {
            "GetDocument": lambda: {"name": self.name()} | masked,
            "BatchGetDocuments": lambda: {"database": self.database, "documents": self.some(self.name, 3)} | masked,
            "ListDocuments": lambda: (
                collection | masked | {"page_size": self.count(), "show_missing": self.chance(0.5)}
            ),
            "ListCollectionIds": lambda: {"parent": self.parent(), "page_size": self.count()},
            "PartitionQuery": lambda: {"parent": self.root, "structured_query": group, "partition_count": 2},
            "RunQuery": lambda: {"parent": self.parent(), "structured_query": query} | explain,
            "RunAggregationQuery": lambda: (
                {"parent": self.parent(), "structured_aggregation_query": aggregate} | explain
            ),
            "BeginTransaction": lambda: {"database": self.database},
            "Rollback": lambda: {"database": self.database},
            "Commit": lambda: {"database": self.database, "writes": self.some(self.write, 3)},
            "BatchWrite": lambda: {"database": self.database, "writes": self.some(self.write, 3)},
            "CreateDocument": lambda: collection | masked | {"document": self.document() | {"name": ""}},
            "UpdateDocument": lambda: {"document": self.document()} | masked | conditional,
            "DeleteDocument": lambda: {"name": self.name()} | conditional,
        }[method]()
        return getattr(protos, f"{method}Request")(**fields)


class Spoiler:
    """Changes one field of a request, anywhere in it, to something that the schema allows and little else does."""

    def __init__(self, random, database):
        self.random = random
        root = f"{database}/documents"
        ids = ["", ".", "..", "\0", "a\0", "__a__", "__id7__", "__id07__", "__id-9223372036854775808__", "é" * 751]
        self.texts = [
            *ids,
            *(f"{root}/{path}" for id in ids for path in (id, f"c/{id}", f"{id}/d", f"c/{id}/c/a")),
            *(database, root, f"{root}/c", f"{root}/c/a/", root + "/c/a" * 100, root + "/c/a" * 300, f"{database}x"),
            *("__name__", "__name__.a", "a.__name__", "__type__", "value", "a.value", "__vector__", "__int__", "*"),
            *("a", "a.", "``", "`\0`", "`a`", "`a\\", "a b", "1", "a desc", "a,a", "__name__ desc, a", "x" * 1500),
            *(".".join("a" * depth) for depth in (20, 21, 22, 700)),
        ]
        self.blobs = [b"", b"r", b"w", b"\xff" * 29]  # and whatever ids the server has issued

    def spoil(self, request):
        message = self.random.choice(list(_messages_in(request)))
        if message.DESCRIPTOR.fields:
            self._change(message, self.random.choice(message.DESCRIPTOR.fields))

    def _change(self, message, field, depth=3):
        random, target = self.random, getattr(message, field.name)
        if random.random() < 0.15:
            message.ClearField(field.name)
        elif field.message_type is None:
            if field.is_repeated:
                target.append(self._scalar(field))
            else:
                setattr(message, field.name, self._scalar(field))
        elif field.message_type.GetOptions().map_entry:
            key = random.choice(self.texts)
            if field.message_type.fields_by_name["value"].message_type:
                self._fill(target[key], depth)
        elif field.is_repeated and target and random.random() < 0.5:
            target.extend([random.choice(target)] * random.choice([1, 1, 11, 31]))
        else:
            self._fill(target.add() if field.is_repeated else target, depth)

    def _fill(self, message, depth):
        message.SetInParent()
        for field in message.DESCRIPTOR.fields if depth else ():
            if self.random.random() < 1.5 / len(message.DESCRIPTOR.fields):
                self._change(message, field, depth - 1)

    def _scalar(self, field):
        small = [0, 1, -1, 2, 3, 1000, 999_999_999, 2**31 - 1, -(2**31)]
        return self.random.choice(
            {
                field.CPPTYPE_STRING: self.blobs if field.type == field.TYPE_BYTES else self.texts,
                field.CPPTYPE_INT32: small,
                field.CPPTYPE_INT64: [*small, 2**63 - 1, -(2**63), 253_402_300_799, 253_402_300_800, -62_135_596_801],
                field.CPPTYPE_DOUBLE: [0.0, -0.0, 91.0, 1e308, 5e-324, math.inf, -math.inf, math.nan],
                field.CPPTYPE_BOOL: [True, False],
                field.CPPTYPE_ENUM: range(-1, 12),
            }[field.cpp_type]
        )


def _messages_in(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            is_map = field.message_type.GetOptions().map_entry
            for part in [value[key] for key in sorted(value)] if is_map else value if field.is_repeated else [value]:
                if hasattr(part, "ListFields"):
                    yield from _messages_in(part)
