"""WebChannel's framing and sequencing, without a server."""

import asyncio
import json
import random
import urllib.parse

import pytest

from firebrick.model.errors import InvalidArgument, ResourceExhausted
from firebrick.server.webchannel import channel as channels
from firebrick.server.webchannel import framing
from firebrick.server.webchannel.channel import Channel
from firebrick.server.webchannel.framing import Post
from tests.support.webchannel import split_frames


async def echo(requests):
    async for request in requests:
        yield [request]


@pytest.fixture
async def open_channel():
    opened = []

    def open_channel(call=echo, on_close=lambda: None):
        opened.append(Channel(call, on_close, lambda size: None))
        return opened[-1]

    yield open_channel
    for channel in opened:
        channel.close()


async def poll(channel, acknowledged, seconds=30):
    channel.acknowledge(acknowledged)
    (frame,) = split_frames(b"".join([frame async for frame in channel.back_channel(False, seconds)]))
    return frame


def test_a_frame_is_measured_in_utf16_units():
    assert framing.frame('["é😀"]'.encode()) == '7\n["é😀"]'.encode()


def test_unescaping_agrees_with_the_standard_library():
    chance = random.Random(1)
    for _ in range(2000):
        data = bytes(chance.choices(b"=%+_ \r\n\t.3Da\x00\xff", k=chance.randrange(12)))
        escaped = urllib.parse.quote_plus(data, safe=chance.choice(["", "=", "=\r\n\t"])).encode()
        assert framing.unescape(escaped) == framing.unescape(escaped.replace(b"%FF", b"%ff")) == data


@pytest.mark.parametrize("value", [b"%", b"a%4", b"%zz", b"%%41", b"%\r\n"])
def test_broken_escapes_are_refused(value):
    with pytest.raises(InvalidArgument):
        framing.unescape(value)


@pytest.mark.parametrize("body", [b"count=2&req0___data__=x", b"count=-1", b"count=999999999999", b"&" * 2000])
def test_a_malformed_post_is_refused(body):
    with pytest.raises(InvalidArgument):
        framing.parse_post(framing.parse_form(body))


async def test_requests_pass_once_and_in_order_however_they_arrive(open_channel):
    channel = open_channel()
    for post in [Post(2, [b"2", b"3"]), Post(2, [b"2", b"3"]), Post(0, [b"0", b"1"])]:
        channel.receive(post)
    assert await poll(channel, 0) == [[1, [0]], [2, [1]], [3, [2]], [4, [3]]]
    channel.receive(Post(3, [b"3", b"4"]))
    assert await poll(channel, 4) == [[5, [4]]]


async def test_arrays_are_sent_again_until_acknowledged(open_channel):
    channel = open_channel()
    channel.receive(Post(0, [b"0", b"1"]))
    assert await poll(channel, 0) == await poll(channel, 0) == [[1, [0]], [2, [1]]]
    assert await poll(channel, 1) == [[2, [1]]]
    with pytest.raises(InvalidArgument):
        channel.acknowledge(3)


async def test_a_poll_with_nothing_to_say_ends_with_a_noop(open_channel):
    assert await poll(open_channel(), 0, seconds=0.01) == [[1, ["noop"]]]


async def test_a_stream_starts_at_once_and_gives_way_to_the_next(open_channel):
    channel = open_channel()
    first = channel.back_channel(True, 30)
    assert split_frames(await anext(first)) == [[[1, ["noop"]]]]
    rest = asyncio.ensure_future(anext(first, None))
    channel.receive(Post(0, [b"7"]))
    assert split_frames(await rest) == [[[2, [7]]]]
    rest = asyncio.ensure_future(anext(first, None))
    assert await poll(channel, 1) == [[2, [7]]]
    assert await rest is None


async def test_a_client_that_acknowledges_nothing_stops_the_call(open_channel):
    produced = 0

    async def flood(requests):
        nonlocal produced
        while True:
            produced += 1
            yield [json.dumps("x" * 100_000).encode()]

    channel = open_channel(flood)
    await asyncio.sleep(0)
    frames = split_frames(b"".join([frame async for frame in channel.back_channel(True, 30)]))
    assert produced == channels.UNACKNOWLEDGED_BYTES // 100_000 + 1
    last = frames[-1][-1][0]
    assert last == channels.BACK_CHANNEL_BYTES // 100_000 + 1
    assert (await poll(channel, last))[0][0] == last + 1


async def test_requests_behind_a_gap_are_bounded(open_channel):
    channel = open_channel()
    with pytest.raises(ResourceExhausted):
        for offset in range(1, 100_000, 1000):
            channel.receive(Post(offset, [b"0"] * 1000))


@pytest.mark.parametrize("polled", [False, True])
async def test_an_idle_channel_expires_and_ends_its_call(open_channel, monkeypatch, polled):
    monkeypatch.setattr(channels, "UNUSED_SECONDS", 0.01)
    monkeypatch.setattr(channels, "IDLE_SECONDS", 0.05 if polled else 3600)
    closed, ended = asyncio.Event(), asyncio.Event()

    async def call(requests):
        try:
            yield [await anext(requests)]
        finally:
            ended.set()

    channel = open_channel(call, closed.set)
    if polled:
        await poll(channel, 0, seconds=0)
    async with asyncio.timeout(30):
        await closed.wait()
        await ended.wait()
