"""Having rules trust the ID tokens that `serve` signs, for as long as their sessions last."""

import asyncio
import contextlib
import itertools
import math
from collections.abc import Callable
from typing import Any

from firebrick.accounts import tokens
from firebrick.accounts.realm import Realm
from firebrick.model.caller import Caller
from firebrick.model.errors import FirestoreError, Unauthenticated
from firebrick.server.auth.verifier import Verifier
from firebrick.server.calls import Calls

_FOLLOW_SECONDS = 1
_FOLLOWS_PER_TIDYING = 60
_FOLLOWS_PER_STORING = 3


class Trust:
    def __init__(self, realm: Realm, verifier: Verifier, calls: Calls) -> None:
        self._realm = realm
        self._verifier = verifier
        self._calls = calls
        self._has_ended = False
        verifier.own[realm.project, tokens.issuer_path(realm.project)] = self._verify
        realm.on_end = self._note_ended
        if isinstance(realm.tokens, tokens.Signed):
            realm.tokens.on_replace = lambda: self._end(self._is_ours)

    async def _verify(self, token: bytes) -> tuple[Caller, float]:
        claims: dict[str, Any] = await self._realm.verify(token)
        project = self._realm.project
        caller = Caller(
            claims=claims, project=project, identity=f"user {claims['sub']} of {project}", expires=float(claims["exp"])
        )
        return caller, math.inf

    def _is_ours(self, caller: Caller) -> bool:
        return bool(caller.claims) and caller.project == self._realm.project

    def _is_over(self, caller: Caller) -> bool:
        return tokens.session_of(caller.claims) in self._realm.ended

    def _note_ended(self) -> None:
        """Anyone can end sessions of their own at will, so the callers are looked through only once a second."""
        self._has_ended = True

    def _end(self, is_doubtful: Callable[[Caller], bool]) -> None:
        self._verifier.forget(is_doubtful)
        for call in self._calls.streams:
            if call.caller and is_doubtful(call.caller):
                call.end(Unauthenticated("The token has been revoked."))

    async def keep_up(self) -> None:
        for turn in itertools.count():
            with contextlib.suppress(FirestoreError):  # readiness reports that
                await self._realm.follow()
                if turn % _FOLLOWS_PER_TIDYING == 0:
                    await self._realm.tidy()
                if turn % _FOLLOWS_PER_STORING == 0:
                    await self._realm.attempts.store()
            if self._has_ended:
                self._has_ended = False
                self._end(self._is_over)
            await asyncio.sleep(_FOLLOW_SECONDS)
