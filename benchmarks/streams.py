"""Listen and Write streams with one interface over gRPC and WebChannel. Responses arrive serialized."""

import asyncio
import urllib.parse

import msgspec

from benchmarks.client import SERVICE, Client
from firebrick.model import protos
from firebrick.server import protojson

_ARRAYS = msgspec.json.Decoder(list[tuple[int, list[msgspec.Raw]]])


class GrpcStream:
    name = "gRPC"

    def __init__(self, client: Client, rpc: str, database: str, on_message) -> None:
        self._stream = client.open(rpc, on_message, database)
        self.send, self.close = self._stream.send, client.close

    @staticmethod
    def encode(request) -> bytes:
        return request.SerializeToString()

    @staticmethod
    def is_boundary(response: bytes) -> bool:
        if response[0] != 2 << 3 | 2:  # not a target change
            return False
        change = protos.ListenResponse.FromString(response).target_change
        assert not change.HasField("cause"), change
        return not change.target_ids and change.HasField("read_time")


class _Connection:
    def __init__(self, address: str) -> None:
        self._address, self._writer = address, None

    async def request(self, verb: str, url: str, body: bytes = b""):
        """The chunks of the response."""
        if self._writer is None:
            self._reader, self._writer = await asyncio.open_connection(*self._address.rsplit(":", 1))
        reader, head = self._reader, f"{verb} {url} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
        self._writer.write(head.encode() + body)
        status = (await reader.readuntil(b"\r\n\r\n")).lower()
        assert status.startswith(b"http/1.1 200"), status
        if length := status.partition(b"content-length:")[2].partition(b"\r")[0]:
            yield await reader.readexactly(int(length))
            return
        while size := int(await reader.readline(), 16):
            yield (await reader.readexactly(size + 2))[:-2]
        await reader.readline()

    def close(self) -> None:
        if self._writer:
            self._writer.close()


class WebChannelStream:
    """Like a browser's: one POST at a time with all the requests that wait, and a streaming GET. Text must be ASCII."""

    name = "WebChannel"

    def __init__(self, address: str, rpc: str, database: str, on_message) -> None:
        self._url, self._on_message = f"{SERVICE}{rpc}/channel?VER=8", on_message
        self._forward, self._back = _Connection(address), _Connection(address)
        self._unsent: list[bytes] = []
        self._has_unsent = asyncio.Event()
        self._received = 0
        self._tasks = [asyncio.create_task(self._post())]

    @staticmethod
    def encode(request) -> bytes:
        return urllib.parse.quote_from_bytes(protojson.dumps(type(request), request.SerializeToString())).encode()

    @staticmethod
    def is_boundary(response: bytes) -> bool:
        if not response.startswith((b'{"targetChange"', b'{"error"')):
            return False
        change = msgspec.json.decode(response)["targetChange"]
        assert "cause" not in change, change
        return "targetIds" not in change

    def send(self, request: bytes) -> None:
        self._unsent.append(request)
        self._has_unsent.set()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._forward.close()
        self._back.close()

    async def _post(self) -> None:
        offset = 0
        while await self._has_unsent.wait():
            requests, self._unsent = self._unsent, []
            self._has_unsent.clear()
            fields = [
                b"count=%d&ofs=%d" % (len(requests), offset),
                b"headers=Authorization:Bearer+owner" * (not offset),
            ]
            body = b"&".join(fields + [b"req%d___data__=%b" % numbered for numbered in enumerate(requests)])
            answer = [chunk async for chunk in self._forward.request("POST", f"{self._url}&AID={self._received}", body)]
            if not offset:
                self._url += "&SID=" + msgspec.json.decode(b"".join(answer).partition(b"\n")[2])[0][1][1]
                self._tasks.append(asyncio.create_task(self._get()))
            offset += len(requests)

    async def _get(self) -> None:
        while True:
            pending = b""
            async for chunk in self._back.request("GET", f"{self._url}&CI=0&AID={self._received}"):
                pending += chunk
                while (start := pending.find(b"\n") + 1) and len(pending) >= (end := start + int(pending[:start])):
                    for self._received, (payload,) in _ARRAYS.decode(pending[start:end]):
                        if (message := bytes(payload)) != b'"noop"':
                            self._on_message(message)
                    pending = pending[end:]
