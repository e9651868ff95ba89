import random

from firebrick.rules.peek import string_reader
from tests.support import rules

read = string_reader("owner")


def test_a_short_string_is_found_without_parsing():
    assert read(rules.document("c/a", {"a": [1, {"b": 2.5}], "owner": "änn", "z": "x" * 500}).row) == "änn"
    assert read(rules.document("c/a", {"owner": ""}).row) == ""


def test_nothing_else_passes_for_the_field():
    generator = random.Random(1)
    lookalike = rules.message("", {"owner": "mallory"}).SerializeToString()
    decoys = [
        lookalike,
        b"\0" + lookalike * 2,
        {"owner": "mallory"},
        [{"owner": "mallory"}],
        "\x12\x10\n\x05owner\x12",
        1,
    ]
    found = 0
    for _ in range(3000):
        names = generator.sample(["a", "z", "owner", "owners", "\n\x05owner\x12"], generator.randint(0, 3))
        fields = {name: generator.choice([*decoys, None, *["x" * generator.randint(0, 140)] * 4]) for name in names}
        text = read(rules.document(generator.choice(["c/a", "c/\x12\x10\n\x05owner\x12"]), fields).row)
        assert text is None or text == fields["owner"], fields
        found += text is not None
    assert found > 50
