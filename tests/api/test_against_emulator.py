"""Random commits and queries get the same answers from Firebrick as from Google's emulator."""

from random import Random

import grpc
import pytest

from firebrick.model import codec, protos
from tests.api.generators import Sensible

# The emulator refuses these requests, and Firebrick answers them.
ONLY_THE_EMULATOR_REFUSES = (
    "Cannot convert a vector value in an array value",
    "descending key scans",
    "collection group queries are only allowed",
    "after __name__ and Firestore does not currently support such an index",
    "property mask",
)
# It refuses these before it looks at a document, and Firebrick when a precondition fails.
CONTRADICTION = "an entity in the same request"


def plain(value):
    """Equal only for the same type, so that 1 is not 1.0 and NaN is NaN."""
    if type(value) is dict:
        return {name: plain(part) for name, part in value.items()}
    return list(map(plain, value)) if type(value) is list else repr(value)


def commit(stub, **request):
    results = stub.Commit(**request).write_results
    return [plain(list(map(codec.decode, result.transform_results))) for result in results]


def query(stub, **request):
    found = [response.document for response in stub.RunQuery(**request) if response.HasField("document")]
    return [(document.name, plain(codec.decode_fields(document.fields))) for document in found]


def aggregate(stub, **request):
    (result,) = [response.result for response in stub.RunAggregationQuery(**request) if response.HasField("result")]
    return codec.decode_fields(result.aggregate_fields)


def outcome(call, stub, request):
    try:
        return "OK", call(stub, **request)
    except grpc.RpcError as error:
        return error.code().name, error.details()


class Pair:
    def __init__(self, ours, theirs):
        self.ours, self.theirs = ours, theirs
        self.answered = 0

    def compare(self, call, **request):
        code, expected = outcome(call, self.theirs, request)
        if code != "OK" and any(text in expected for text in ONLY_THE_EMULATOR_REFUSES):
            return
        our_code, answer = outcome(call, self.ours, request)
        if code == "OK":
            self.answered += bool(expected)
            expected = pytest.approx(expected, nan_ok=True) if call is aggregate else expected
            assert (our_code, answer) == (code, expected), request
        else:
            assert our_code == code or (CONTRADICTION in expected and our_code != "OK"), (request, expected)


class Agreed(Sensible):
    """Leaves out what the two are known to treat differently."""

    def operand(self, field):
        """SDKs compare with null and NaN only by unary filters, and the emulator's `!= NaN` matches NaN."""
        value = super().operand(field)
        is_odd = value.HasField("null_value") or value.double_value != value.double_value
        return protos.Value(integer_value=1) if is_odd else value

    def number(self):
        """The emulator's sums round along the way, so huge numbers swallow the others."""
        number = super().number()
        return 3 if 2**62 < abs(number) < 2**64 else number


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 10))])
def test_the_same_answers(stub, emulator, database, seed):
    make = Agreed(Random(seed), database)
    with emulator.grpc() as theirs:
        pair = Pair(stub, theirs)
        for _ in range(6):
            for _ in range(20):
                pair.compare(commit, database=database, writes=make.some(make.write, 2, 1))
            pair.compare(query, parent=make.root, structured_query={"from_": [{"all_descendants": True}]})
            for _ in range(40):
                pair.compare(query, parent=make.parent(), structured_query=make.query())
            for _ in range(15):
                asked = {"structured_query": make.query(), "aggregations": make.some(make.aggregation, 2, 1)}
                pair.compare(aggregate, parent=make.parent(), structured_aggregation_query=asked)
    assert pair.answered > 100
