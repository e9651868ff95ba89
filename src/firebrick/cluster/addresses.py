"""The address of one of several workers that share a port: `HOST:PORT/2` is the second.

A connection to it begins with one byte that names the worker. Neither HTTP nor TLS begins with such a byte.
"""

import socket
from urllib.parse import urlsplit

_FIRST_WORKER = 0x80


def of_worker(address: str, worker: int) -> str:
    return f"{address}/{worker + 1}"


def has_worker(address: str) -> bool:
    return "/" in address


def machine_of(address: str) -> str:
    return address.partition("/")[0]


def dial(address: str, seconds: float) -> socket.socket:
    """Connect to a worker. This blocks."""
    parts = urlsplit(f"//{address}")
    connection = socket.create_connection((parts.hostname, parts.port or 0), seconds)
    connection.sendall(bytes([_FIRST_WORKER + int(parts.path[1:]) - 1]))
    return connection


def worker_named_by(first_byte: bytes) -> int | None:
    return first_byte[0] - _FIRST_WORKER if first_byte and first_byte[0] >= _FIRST_WORKER else None
