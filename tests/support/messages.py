"""Random protobuf messages of any type."""

from google.protobuf.descriptor import FieldDescriptor as Field

from firebrick.model import protos

TEXTS = ["", "plain", 'a"b\\c', "\0\n\x1f\x7f", "é😀\u2028", "x" * 127, "x" * 128, "é" * 9000]
SCALARS = {
    Field.CPPTYPE_BOOL: [False, True],
    Field.CPPTYPE_INT32: [0, 1, -1, 2**31 - 1],
    Field.CPPTYPE_INT64: [0, 1, -1, 127, 128, 300, 70_000, 2**40, 2**63 - 1, -(2**63)],
    Field.CPPTYPE_DOUBLE: [0.0, -0.0, 0.1, 1e22, 5e-324, float("inf"), float("-inf"), float("nan")],
    Field.CPPTYPE_STRING: TEXTS,
}


def scalar(rng, field, plausible):
    if field.name in plausible and rng.random() < 0.97:
        return rng.choice(plausible[field.name])
    if field.enum_type:
        return rng.choice(field.enum_type.values).number
    return rng.choice(TEXTS).encode() if field.type == Field.TYPE_BYTES else rng.choice(SCALARS[field.cpp_type])


def fill(rng, message, plausible=(), depth=0):
    """Set random fields to awkward values, or, for the names in `plausible`, mostly to one of those given."""
    message.SetInParent()
    name = message.DESCRIPTOR.full_name
    if name == "google.protobuf.Timestamp":
        message.seconds = rng.choice([0, -1, -62135596800, 253402300799, 1_700_000_000])
        message.nanos = rng.choice([0, 1, 1000, 120_000_000, 999_999_999])
    elif name.startswith("google.protobuf.") and "value" not in message.DESCRIPTOR.fields_by_name:
        return
    elif name == "google.protobuf.Any":
        message.Pack(protos.Document(name="packed"))
    else:
        fields = list(message.DESCRIPTOR.fields)
        for field in rng.sample(fields, min(len(fields), 1 if name.endswith(".Value") else max(0, 6 - depth // 2))):
            fill_field(rng, message, field, plausible, depth + 1)


def fill_field(rng, message, field, plausible, depth):
    target = getattr(message, field.name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        for key in rng.sample(TEXTS[:-1], 3):
            if (entry := field.message_type.fields_by_name["value"]).message_type:
                fill(rng, target[key], plausible, depth)
            else:
                target[key] = scalar(rng, entry, plausible)
    elif field.is_repeated:
        for _ in range(rng.randrange(3)):
            fill(rng, target.add(), plausible, depth) if field.message_type else target.append(
                scalar(rng, field, plausible)
            )
    elif field.message_type:
        fill(rng, target, plausible, depth)
    else:
        setattr(message, field.name, scalar(rng, field, plausible))
