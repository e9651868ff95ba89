"""A WebChannel client, for what a browser would never send."""

import json

import httpx


def split_frames(body):
    units, frames = body.decode().encode("utf-16-le"), []
    while units:
        length, _, units = units.partition(b"\n\x00")
        end = 2 * int(length.decode("utf-16-le"))
        frames.append(json.loads(units[:end].decode("utf-16-le")))
        units = units[end:]
    return frames


class WebChannel:
    def __init__(self, http: httpx.Client, rpc, first, token="owner"):
        self.http = http
        self.path = f"/google.firestore.v1.Firestore/{rpc}/channel"
        self.sent = self.received = 0
        self.sid = None
        (((_, (_, self.sid, *_)),),) = self.send(first, headers=f"Authorization:Bearer {token}\r\n" if token else "")

    def request(self, method, data=None, **params):
        session = {"SID": self.sid, "AID": self.received} if self.sid else {}
        return self.http.request(method, self.path, params={"VER": 8, **session, **params}, data=data)

    def send(self, *messages, **form):
        form |= {f"req{n}___data__": json.dumps(message) for n, message in enumerate(messages)}
        response = self.request("POST", {"count": len(messages), "ofs": self.sent, **form}, RID=self.sent)
        self.sent += len(messages)
        return split_frames(response.raise_for_status().content)

    def read(self, count):
        """At least `count` messages, by long polling."""
        messages = []
        while len(messages) < count:
            (arrays,) = split_frames(self.request("GET", RID="rpc", CI=1, TYPE="xmlhttp").raise_for_status().content)
            self.received = arrays[-1][0]
            messages += [message for _, (message,) in arrays if message != "noop"]
        return messages
