"""A service-account key as its holder keeps it: the JSON file that Google's libraries read."""

import time
from pathlib import Path

import jwt
import msgspec

from firebrick.model import jsonc
from firebrick.model.errors import SetupError

TOKEN_SECONDS = 3600


class KeyFile(msgspec.Struct, tag="service_account", kw_only=True, dict=True):
    project_id: str
    private_key_id: str
    private_key: str
    client_email: str
    token_uri: str

    @staticmethod
    def read(path: Path) -> "KeyFile":
        try:
            key = msgspec.convert(jsonc.parse(path.read_bytes(), path), KeyFile)
            key.token()
        except OSError as error:
            raise SetupError(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, msgspec.ValidationError, jwt.PyJWTError) as error:
            raise SetupError(f"{path} is not a key from `firebrick keys create`: {error}") from None
        if key.client_email.endswith(".gserviceaccount.com"):
            raise SetupError(f"{path} is a key for Google Cloud; make one for Firebrick with `firebrick keys create`")
        return key

    def token(self) -> str:
        """A bearer token, signed as the Node SDK signs its own."""
        now = int(time.time())
        token, issued = getattr(self, "_last", ("", 0))
        if now - issued > TOKEN_SECONDS / 2:
            claims = {"iss": self.client_email, "sub": self.client_email, "iat": now, "exp": now + TOKEN_SECONDS}
            token = jwt.encode(claims, self.private_key, "RS256", headers={"kid": self.private_key_id})
            self._last = token, now
        return token
