"""The ceiling for any Python program on our HTTP server: answer every gRPC call with an empty message."""

import sys

import h2corn
import uvloop

_START = {
    "type": "http.response.start",
    "status": 200,
    "headers": [(b"content-type", b"application/grpc")],
    "trailers": True,
}


async def app(scope, receive, send):
    await receive()
    await send(_START)
    await send({"type": "http.response.body", "body": bytes(5)})
    await send({"type": "http.response.trailers", "headers": [(b"grpc-status", b"0")]})


if __name__ == "__main__":
    config = h2corn.Config(bind=(f"127.0.0.1:{sys.argv[1]}",), grpc=True, lifespan="off", access_log=False)
    uvloop.run(h2corn.Server(app, config).serve())
