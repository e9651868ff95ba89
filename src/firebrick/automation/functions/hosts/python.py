"""Loads the Firebase Functions of the current folder, and calls them for the server. `runtime.py` has the protocol.

The codebase's own interpreter runs this, so it can import the functions SDK and what that needs, but not Firebrick.
"""

import base64
import importlib
import importlib.util
import json
import os
import socket
import sys
import threading
import traceback
from typing import Any


class Host:
    def __init__(self, descriptor: int) -> None:
        self._channel = socket.socket(fileno=descriptor)
        self._channel.set_inheritable(False)
        self._channel.setblocking(True)
        self._sending = threading.Lock()
        self._functions: dict[str, Any] = {}

    def run(self) -> None:
        try:
            self._send(id=0, manifest=self._load())
        except BaseException:
            self._send(id=0, error=traceback.format_exc())
        for line in self._channel.makefile("rb"):
            threading.Thread(target=self._call, kwargs=json.loads(line), daemon=True).start()

    def _load(self) -> Any:
        """By the module that the Firebase CLI runs, which would serve the manifest on a port."""
        if not importlib.util.find_spec("firebase_functions"):
            advice = "run `python3 -m venv venv && venv/bin/pip install -r requirements.txt`"
            self._send(id=0, error=f"firebase-functions is not installed: {advice} in {os.getcwd()}")  # noqa: PTH109
            os._exit(1)
        serving = importlib.import_module("firebase_functions.private.serving")
        self._functions = serving.get_functions()
        return importlib.import_module("yaml").safe_load(serving.functions_as_yaml(self._functions))

    def _call(self, id: int, entry: str, style: str, payload: dict[str, Any]) -> None:
        try:
            (_with_event if style == "cloudEvent" else _with_request)(self._functions[entry], **payload)
        except BaseException as error:
            self._send(id=id, error=f"{type(error).__name__}: {error}", trace=traceback.format_exc())
        else:
            self._send(id=id)

    def _send(self, **message: Any) -> None:
        with self._sending:
            self._channel.sendall(json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n")


def _with_event(function: Any, attributes: dict[str, str], data: str) -> None:
    event = importlib.import_module("cloudevents.http").CloudEvent
    function(event({"authid": None, **attributes}, base64.b64decode(data)))


def _with_request(function: Any, headers: dict[str, str]) -> None:
    with importlib.import_module("flask").Flask("functions").test_request_context(headers=headers) as context:
        response = function(context.request)
    if response.status_code >= 300:
        raise RuntimeError(response.get_data(as_text=True))


if __name__ == "__main__":
    del sys.path[0]  # this folder
    try:
        Host(int(sys.argv[1])).run()
    finally:
        os._exit(0)  # the server has gone, and no thread of the user's may keep us
