"""Who made a commit, as a `withAuthContext` event tells it: a kind of principal, a colon and an id.

Only a server that runs functions records this. For the commits of any other, the author is empty.
"""

from firebrick.model.caller import Caller

SYSTEM = "system:"  # a TTL policy, a bulk delete, a cascade or a derived field


def of(caller: Caller) -> str:
    if caller.admin:
        return f"service_account:{caller.key or caller.identity or 'owner'}"
    if caller.claims is None:
        return "unauthenticated:"
    uid = str(caller.claims.get("sub") or caller.claims.get("user_id") or "")
    return f"app_user:{uid.encode(errors='replace').decode()}"  # a token's JSON can hold half a surrogate pair


def parse(author: str) -> tuple[str, str]:
    """The kind and the id."""
    kind, _, identity = author.partition(":")
    return kind or "unknown", identity
