"""Failures that a caller is told about, each with its gRPC status."""

import contextlib
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path
from typing import ClassVar


class Code(IntEnum):
    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class SetupError(Exception):
    """A mistake in a flag, a file or the environment. Its text is the one line that a command prints."""


@contextlib.contextmanager
def reading_text(path: Path) -> Iterator[None]:
    """Make a SetupError of the block's failure to read or decode a user's file."""
    try:
        yield
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path}: this is not UTF-8 text; save the file as UTF-8") from None


class FirestoreError(Exception):
    """A request failed. `str(error)` is the message that the caller sees."""

    code: ClassVar[Code] = Code.UNKNOWN
    reason: ClassVar[str] = ""  # tells apart the kinds that share a status, on another server too
    detail = b""  # a serialized `Any` that tells more, which gRPC sends beside the status if there is room

    @staticmethod
    def of(code: int, message: str, reason: str = "") -> "FirestoreError":
        """Rebuild an error from its status, as received from another server."""
        kind = next((kind for kind in FirestoreError.__subclasses__() if kind.code == code), Unknown)
        return next((each for each in kind.__subclasses__() if reason and each.reason == reason), kind)(message)


class Unknown(FirestoreError):
    """A write may or may not have been applied."""


class InvalidArgument(FirestoreError):
    code = Code.INVALID_ARGUMENT


class DeadlineExceeded(FirestoreError):
    code = Code.DEADLINE_EXCEEDED


class NotFound(FirestoreError):
    code = Code.NOT_FOUND


class AlreadyExists(FirestoreError):
    code = Code.ALREADY_EXISTS


class PermissionDenied(FirestoreError):
    code = Code.PERMISSION_DENIED


class ResourceExhausted(FirestoreError):
    code = Code.RESOURCE_EXHAUSTED


class FailedPrecondition(FirestoreError):
    code = Code.FAILED_PRECONDITION


class BeingRestored(FailedPrecondition):
    reason = "restoring"


class Aborted(FirestoreError):
    code = Code.ABORTED


class Unimplemented(FirestoreError):
    code = Code.UNIMPLEMENTED


class Internal(FirestoreError):
    code = Code.INTERNAL


class Unavailable(FirestoreError):
    """Nothing was changed, and trying again is safe."""

    code = Code.UNAVAILABLE


class Unauthenticated(FirestoreError):
    code = Code.UNAUTHENTICATED


def excerpt(text: str, length: int = 200) -> str:
    """A caller's text, quoted and short enough for an error message, which travels in an HTTP/2 header."""
    return repr(text if len(text) <= length else text[:length] + "...")
