"""WebChannel over HTTP: what a real browser does rarely, or never."""

import json
import urllib.parse
from random import Random

import pytest

from tests.support.servers import wait_until
from tests.support.webchannel import WebChannel, split_frames

LISTEN = "/google.firestore.v1.Firestore/Listen/channel"


def add_target(database, target_id=2):
    query = {"parent": f"{database}/documents", "structuredQuery": {"from": [{"collectionId": "c"}], "limit": 5}}
    return {"database": database, "addTarget": {"targetId": target_id, "query": query}}


def increment(database):
    transforms = [{"fieldPath": "n", "increment": {"integerValue": 1}}]
    write = {"update": {"name": f"{database}/documents/c/a"}, "updateMask": {}, "updateTransforms": transforms}
    return {"streamToken": "MA==", "writes": [write]}


def test_a_retried_post_is_applied_once(rest, db, database):
    channel = WebChannel(rest, "Write", {"database": database})
    channel.send(increment(database))
    channel.sent -= 1
    channel.send(increment(database), increment(database))
    _, *answers = channel.read(3)
    assert [answer["writeResults"][0]["transformResults"] for answer in answers] == [
        [{"integerValue": n}] for n in "12"
    ]
    assert db.document("c/a").get().get("n") == 2


def test_failures_travel_inside_the_channel(rest, database):
    (answer, *_) = WebChannel(rest, "Listen", add_target(database), token="not-a-token").read(1)
    assert answer["error"]["status"] == "UNAUTHENTICATED"
    (answer, *_) = WebChannel(rest, "Listen", {"noSuchField": 1}).read(1)
    assert answer["error"]["status"] == "INVALID_ARGUMENT"


def test_a_real_time_pipeline_is_refused_and_the_stream_goes_on(rest, database):
    stages = [{"name": "collection", "args": [{"referenceValue": "/c"}]}]
    target = {"targetId": 4, "pipelineQuery": {"structuredPipeline": {"pipeline": {"stages": stages}}}}
    channel = WebChannel(rest, "Listen", {"database": database, "addTarget": target})
    _, removal = (answer["targetChange"] for answer in channel.read(2))
    assert (removal["targetChangeType"], removal["targetIds"], removal["cause"]["code"]) == ("REMOVE", [4], 12)
    assert "pipelines" in removal["cause"]["message"]
    channel.send(add_target(database))
    assert "CURRENT" in str(channel.read(3))


def test_terminating_frees_the_listener_and_the_sid(start_server, database):
    with start_server("--ephemeral", "--max-listeners", 1).rest() as http:
        channel = WebChannel(http, "Listen", add_target(database))
        channel.read(3)
        assert channel.request("POST", TYPE="terminate").status_code == 200
        gone = channel.request("GET", RID="rpc")
        assert gone.status_code == 400 and gone.text.find("Unknown SID") > 0
        wait_until(lambda: "CURRENT" in str(WebChannel(http, "Listen", add_target(database)).read(2)[1]))


def test_only_allowed_origins_get_a_channel(rest):
    allowed = rest.get(LISTEN, params={"SID": "gone"}, headers={"origin": "http://localhost:5173"})
    assert allowed.headers["access-control-allow-origin"] == "http://localhost:5173"
    assert allowed.headers["access-control-allow-credentials"] == "true"
    refused = rest.post(LISTEN, params={"VER": 8}, headers={"origin": "https://example.com"})
    assert refused.status_code == 403


def test_credentials_may_come_in_the_url(rest, database):
    query = {"VER": 8, "$httpHeaders": "X-Other:1\r\nAuthorization:Bearer not-a-token\r\n"}
    (((_, (_, sid, *_)),),) = split_frames(rest.post(LISTEN, params=query).content)
    assert "UNAUTHENTICATED" in rest.get(LISTEN, params={"SID": sid, "CI": 1}).text


def damage(random, text):
    pieces = [b"%", b"%2", b"%00", b"%FF", b"%ED%A0%80", b"&", b"=", b"+", b"-1", b"9" * 30, b"%5B" * 200, b"%5Cud800"]
    for _ in range(random.choice([0, 1, 1, 2, 5])):
        start = random.randrange(len(text) + 1)
        end = start + random.choice([0, 1, 3, 40])
        elsewhere = random.randrange(len(text) + 1)
        text = text[:start] + random.choice([*pieces, b"", b"", text[elsewhere : elsewhere + 30]]) + text[end:]
    return text


@pytest.mark.parametrize("rounds", [300, pytest.param(20_000, marks=pytest.mark.long)])
def test_damaged_requests_get_a_clear_answer(server, rest, database, rounds):
    random, outcomes = Random(rounds), set()
    for _ in range(rounds):
        rpc = random.choice(["Listen", "Write"])
        first, second = {"database": database}, increment(database)
        channel = WebChannel(rest, rpc, first) if rpc == "Write" else WebChannel(rest, rpc, add_target(database))
        message = second if rpc == "Write" else add_target(database, 4)
        # The second request names another database, so the stream ends whatever the first has become.
        form = {"count": 2, "ofs": 1, "req0___data__": json.dumps(message), "req1___data__": '{"database": "x"}'}
        query, body = f"VER=8&SID={channel.sid}&AID=0&RID=2".encode(), urllib.parse.urlencode(form).encode()
        query, body = (damage(random, query), body) if random.random() < 0.2 else (query, damage(random, body))
        response = rest.post(f"{channel.path}?{query.decode()}", content=body)
        assert response.status_code in (200, 400), (query, body, response.text)
        answer = channel.request("GET", CI=1, TO=1).text
        assert "INTERNAL" not in answer, body
        outcomes.add((response.status_code, "INVALID_ARGUMENT" in answer))
        channel.request("POST", TYPE="terminate")
    assert {(200, True), (400, False)} <= outcomes
    assert "Traceback" not in server.output
