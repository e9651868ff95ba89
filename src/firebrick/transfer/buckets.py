"""S3 and the services that speak its protocol. Keys, region and endpoint are found as AWS's own tools find them.

Every call blocks. A transfer can be given an event, which breaks it off when it is set.
"""

import contextlib
import importlib.util
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from firebrick.model.errors import Aborted, FailedPrecondition, NotFound, SetupError, excerpt

SCHEME = "s3://"

_NO_KEYS = "there are no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"


def check(url: str) -> None:
    if not url.startswith(SCHEME) or not url.removeprefix(SCHEME).partition("/")[0]:
        raise SetupError(f"{excerpt(url)} is not a file or folder on this machine, or a URL such as s3://BUCKET/PATH")
    if not importlib.util.find_spec("boto3"):
        raise SetupError("s3:// needs a library: pip install 'firebrick[s3]'")


class Bucket:
    """The objects under a URL, by the rest of their names. The name "" is the URL's own object."""

    def __init__(self, url: str) -> None:
        check(url)
        import boto3
        from botocore.config import Config

        self.url = url.rstrip("/")
        self._bucket, _, self._prefix = self.url.removeprefix(SCHEME).partition("/")
        # Off EC2, asking the metadata address for a role only delays the error, and anyone might answer.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        config = Config(  # many services other than AWS's refuse its optional checksums
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            retries={"mode": "standard"},
            connect_timeout=10,
        )
        with self._reporting(""):
            self._client = boto3.session.Session().client("s3", config=config)

    def location(self, name: str) -> str:
        return f"{self.url}/{name}".rstrip("/")

    def names(self) -> list[str]:
        prefix = f"{self._prefix}/".lstrip("/")
        with self._reporting(""):
            pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=prefix)
            keys = [each["Key"] for page in pages for each in page.get("Contents", ())]
        return [key.removeprefix(prefix) for key in keys if not key.endswith("/")]

    def fetch(self, name: str, path: Path, stop: threading.Event | None = None) -> None:
        """Raises NotFound."""
        if not self._key(name):
            raise NotFound(f"{self.url} is a bucket, not a file.")
        with self._reporting(name):
            self._client.download_file(self._bucket, self._key(name), str(path), Callback=_unless(stop))

    def send(self, name: str, path: Path, stop: threading.Event | None = None) -> None:
        """An earlier object stays until the new one is whole."""
        with self._reporting(name):
            self._client.upload_file(str(path), self._bucket, self._key(name), Callback=_unless(stop))

    def remove(self, name: str) -> None:
        with self._reporting(name):
            self._client.delete_object(Bucket=self._bucket, Key=self._key(name))

    def _key(self, name: str) -> str:
        return f"{self._prefix}/{name}".strip("/")

    @contextlib.contextmanager
    def _reporting(self, name: str) -> Iterator[None]:
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

        try:
            yield
        except (Boto3Error, BotoCoreError, ClientError, ValueError) as error:  # the last is for a bad endpoint
            if isinstance(error, ClientError) and error.response["Error"].get("Code") in ("404", "NoSuchKey"):
                raise NotFound(f"{self.location(name)} does not exist.") from None
            problem = _NO_KEYS if isinstance(error, NoCredentialsError) else error
            raise FailedPrecondition(f"{self.location(name)}: {problem}") from None


def _unless(stop: threading.Event | None) -> Callable[[int], None]:
    def on_progress(size_bytes: int) -> None:
        if stop and stop.is_set():
            raise Aborted("The transfer was stopped.")

    return on_progress
