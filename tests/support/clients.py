"""Three ways to call a server: Google's Python SDK, bare gRPC, and bare REST."""

import base64
import json
import uuid

import grpc
import httpx
from google.auth.credentials import AnonymousCredentials
from google.cloud import firestore
from google.protobuf.empty_pb2 import Empty

from firebrick.model import protos

_SHAPES = {
    **dict.fromkeys(["BatchGetDocuments", "RunQuery", "RunAggregationQuery", "ExecutePipeline"], "unary_stream"),
    **dict.fromkeys(["Listen", "Write"], "stream_stream"),
}


def new_project():
    return f"test-{uuid.uuid4().hex[:12]}"


def mock_token(uid, **claims):
    """An unsigned ID token, which `dev` believes."""
    parts = {"alg": "none", "type": "JWT"}, {"sub": uid, "user_id": uid, "iat": 0, "exp": 3600, **claims}
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


def sdk(address, project, database=None, kind=firestore.Client):
    """`kind` may be `firestore.AsyncClient`."""
    client = kind(project=project, database=database, credentials=AnonymousCredentials())
    client._emulator_host = address  # changing the environment could crash gRPC's threads, which read it
    return client


def rest(url, token="owner", **options):
    """An httpx client that takes paths. With the token None it is signed out."""
    headers = {"authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False, **{"verify": False, **options})


class Grpc:
    """`stub.Commit(database=..., writes=[...])` or `stub.Commit(request)`, with the raw messages of `protos`.

    A streaming call returns an iterator; Listen and Write take one. A failure raises `grpc.RpcError`.
    """

    def __init__(self, address, token="owner", root_certificate=None, options=(), compression=None):
        options = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1), *options]
        if root_certificate:
            credentials = grpc.ssl_channel_credentials(root_certificate)
            self.channel = grpc.secure_channel(address, credentials, options, compression)
        else:
            self.channel = grpc.insecure_channel(address, options, compression)
        self.metadata = [("authorization", f"Bearer {token}")] if token else []

    def __getattr__(self, name):
        request_kind = getattr(protos, f"{name}Request")
        response_kind = getattr(
            protos, f"{name}Response", Empty if name in ("Rollback", "DeleteDocument") else protos.Document
        )
        invoke = getattr(self.channel, _SHAPES.get(name, "unary_unary"))(
            f"/google.firestore.v1.Firestore/{name}",
            lambda request: request if isinstance(request, bytes) else request.SerializeToString(),
            response_kind.FromString,
        )

        def call(request=None, *, timeout=120, metadata=(), **fields):
            request = request_kind(**fields) if request is None else request
            return invoke(request, timeout=timeout, metadata=[*self.metadata, *metadata])

        return call

    def close(self):
        self.channel.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()
