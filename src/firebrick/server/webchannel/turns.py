"""Sharing a browser's six connections among its tabs.

Over HTTP/1.1 a browser opens six connections to a server, for all its tabs together, and a tab that listens and writes
holds two with its back channels. Once all six are held, any other request waits in the browser, where we cannot see it.
So we then end the oldest back channels, ten times a second. Their clients ask again, behind whatever was waiting. While
there is news for one that has yet to ask again, the turns are shorter.

All that we know of a browser is its address and its name, which a second profile or a private window shares. So this
goes on past six, up to a number that is more likely a proxy or an office than one computer. A browser's
channels may be with several workers, so they count them together, and each ends its own.
"""

import asyncio
import contextlib
from collections.abc import Iterator

from firebrick.server.http.exchange import Exchange
from firebrick.server.webchannel.channel import Channel
from firebrick.sharing.board import Places, Tally

_CONNECTIONS = 6
_HELD_MAX = 4 * _CONNECTIONS
_TURN_SECONDS = 0.1
_HURRIED_TURN_SECONDS = 0.02
_HURRY_SECONDS = 0.5  # a channel that takes longer to ask again may have gone
_ABSENT_SECONDS = 5  # after which it has


class _Browser:
    __slots__ = ("held", "places", "timer", "waiting")

    def __init__(self, places: Places) -> None:
        self.places = places
        self.held: list[Channel] = []  # oldest first
        self.waiting: dict[Channel, float] = {}  # whose back channel we ended, and when
        self.timer: asyncio.TimerHandle | None = None


def browser_of(exchange: Exchange) -> str | None:
    """None if it has no limit on connections to mind."""
    if exchange.version == "2":
        return None
    return f"{exchange.client[0]} {exchange.headers.get(b'user-agent', b'').decode('latin-1')}"


class Turns:
    def __init__(self, tally: Tally | None) -> None:
        self._browsers: dict[str, _Browser] = {}
        self._tally = tally

    @contextlib.contextmanager
    def holding(self, name: str | None, channel: Channel) -> Iterator[None]:
        """Around a back channel."""
        if name is None:
            yield
            return
        tally = self._tally
        if (browser := self._browsers.get(name)) is None:
            browser = self._browsers[name] = _Browser(tally.places_of(name) if tally else ())
        browser.held.append(channel)
        if tally:
            tally.add(browser.places, 1)
        browser.waiting.pop(channel, None)
        self._plan(name, browser)
        try:
            yield
        finally:
            browser.held.remove(channel)
            if tally:
                tally.add(browser.places, -1)
            self._plan(name, browser)

    def _count_held(self, browser: _Browser) -> int:
        return len(browser.held) + (self._tally.elsewhere_of(browser.places) if self._tally else 0)

    def _plan(self, name: str, browser: _Browser) -> None:
        if browser.timer:
            return
        if (browser.held and _CONNECTIONS <= self._count_held(browser) <= _HELD_MAX) or browser.waiting:
            loop = asyncio.get_running_loop()
            lately = loop.time() - _HURRY_SECONDS
            hurry = any(then > lately and channel.has_news() for channel, then in browser.waiting.items())
            seconds = _HURRIED_TURN_SECONDS if hurry else _TURN_SECONDS
            browser.timer = loop.call_later(seconds, self._turn, name, browser)
        elif not browser.held:
            del self._browsers[name]

    def _turn(self, name: str, browser: _Browser) -> None:
        """One for the request that may be waiting, one for each that is known to be, and more if we may miss it."""
        now, held = asyncio.get_running_loop().time(), self._count_held(browser)
        browser.waiting = {channel: then for channel, then in browser.waiting.items() if now - then < _ABSENT_SECONDS}
        if _CONNECTIONS <= held <= _HELD_MAX:
            for channel in browser.held[: held // _CONNECTIONS + min(len(browser.waiting), _CONNECTIONS)]:
                browser.waiting[channel] = now
                channel.cut_short()
        browser.timer = None
        self._plan(name, browser)
