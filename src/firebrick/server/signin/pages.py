"""The page that a link in a mail opens, and the documents by which backends verify ID tokens.

Mail scanners open links, so a GET changes nothing: it shows a form, whose POST does. The pages run no script.
"""

import base64
import hashlib
from html import escape
from urllib.parse import parse_qsl, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from firebrick.accounts import codes, tokens, wire
from firebrick.accounts.codes import Code
from firebrick.accounts.realm import Realm
from firebrick.accounts.records import Refused
from firebrick.model.errors import NotFound
from firebrick.server.calls import Calls
from firebrick.server.http.proxies import subscriber_of
from firebrick.server.signin import endpoints
from firebrick.server.signin.realms import Realms

_STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
main { max-width: 24rem; margin: 15vh auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.4rem }
input, button { display: block; box-sizing: border-box; width: 100%; margin: .3rem 0 1rem; padding: .6rem }
input, button { font: inherit }
button { border: 0; border-radius: .4rem; background: #b5402a; color: #fff; cursor: pointer }
[hidden] { display: none }
[role=alert] { color: light-dark(#b3261e, #ffb4ab) }
"""
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_HEADERS = {
    "content-security-policy": f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "referrer-policy": "same-origin",  # the address holds the code
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}
# A title, what is about to happen, the button, and what has happened.
_WORDS = {
    codes.RESET: ("Reset your password", "Choose a new password for {email}.", "Save", "Your password has changed."),
    codes.VERIFY: (
        "Verify your address",
        "Go on only if you made an account with the address {email}.",
        "Verify",
        "Your address is verified.",
    ),
    codes.CHANGE: (
        "Change your address",
        "Go on only if you asked to make {new_email} the address of your account.",
        "Change",
        "Your address has changed. Sign in with the new one.",
    ),
    codes.RECOVER: (
        "Get your address back",
        "This changes your address from {new_email} back to {email}, and removes your password.",
        "Change it back",
        "Your address is back, and everyone has been signed out. Reset your password to sign in.",
    ),
}
_PROBLEMS = {"USER_DISABLED": "This account is disabled.", "EMAIL_EXISTS": "That address now has another account."}
_LAPSED = "This link has expired, or has been used. Ask for a new one."
_PAGE, _KEYS = endpoints.method("page"), endpoints.method("keys")


class Pages:
    def __init__(self, realms: Realms, calls: Calls) -> None:
        self._realms = realms
        self._calls = calls

    async def action(self, request: Request) -> Response:
        exchange, text = request.scope["exchange"], request.query_params.get("oobCode", "")
        with self._calls.begin(_PAGE) as call:
            call.admit(await self._calls.authenticate(None, exchange.client))
            form = dict(parse_qsl((await endpoints.read_body(call, exchange)).decode(errors="replace")))
            try:
                realm = self._realms.of_api_key(request.query_params.get("apiKey", ""))
                code = await codes.peek(realm, text)
                if code.kind == codes.SIGN_IN:
                    return _to_app(realm, code, text)
                if request.method != "POST":
                    return _ask(code)
                return await _complete(realm, code, text, form.get("password", ""), subscriber_of(exchange.client[0]))
            except Refused as refusal:
                return _page("That did not work", _text(_PROBLEMS.get(str(refusal), _LAPSED)), status=400)

    async def no_pop_ups(self, request: Request) -> Response:
        advice = "This server has no pop-up or redirect sign-in. The app must use signInWithCredential."
        return _page("This way of signing in is not offered", _text(advice), status=400)

    async def discovery(self, request: Request) -> Response:
        issuer = self._signer(request).issuer
        return JSONResponse({
            "issuer": issuer,
            "jwks_uri": f"{issuer}/jwks.json",
            "response_types_supported": ["id_token"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["RS256"],
        })  # fmt: skip

    async def keys(self, request: Request) -> Response:
        with self._calls.begin(_KEYS) as call:
            call.admit(await self._calls.authenticate(None, request.scope["client"]))
            keys = await self._signer(request).public_keys()
            return JSONResponse({"keys": keys}, headers={"cache-control": "public, max-age=600"})

    def _signer(self, request: Request) -> tokens.Signed:
        signer = self._realms[request.path_params["project"]].tokens
        if not isinstance(signer, tokens.Signed):
            raise NotFound("dev does not sign its tokens.")
        return signer


def _to_app(realm: Realm, code: Code, text: str) -> Response:
    """Only the app can finish signing in."""
    place, mark, fragment = code.continue_url.partition("#")
    query = urlencode({"apiKey": realm.project, "oobCode": text, "mode": codes.MODES[code.kind], "lang": "en"})
    return RedirectResponse(f"{place}{'&' if '?' in place else '?'}{query}{mark}{fragment}", 303, _HEADERS)


def _ask(code: Code, problem: str = "") -> Response:
    title, question, button, _ = _WORDS[code.kind]
    fields = ""
    if code.kind == codes.RESET:
        fields = (
            f'<input hidden autocomplete="username" value="{escape(code.email)}">'
            '<label>New password <input type="password" name="password" autocomplete="new-password" required autofocus>'
            "</label>"
        )
    return _page(
        title,
        _text(question.format(email=code.email, new_email=code.new_email)),
        f'<p role="alert">{escape(problem)}</p>' if problem else "",
        f'<form method="post">{fields}<button>{button}</button></form>',
        status=400 if problem else 200,
    )


async def _complete(realm: Realm, code: Code, text: str, password: str, address: str) -> Response:
    if code.kind != codes.RESET:
        await codes.apply(realm, text)
    elif not password:
        return _ask(code, "Give a password.")
    else:
        try:
            await codes.reset_password(realm, wire.Request(oob_code=text, new_password=password), address)
        except Refused as refusal:
            if sentence := str(refusal).partition(" : ")[2]:
                return _ask(code, sentence)
            raise
    title, _, _, outcome = _WORDS[code.kind]
    onward = f'<p><a href="{escape(code.continue_url)}">Continue</a></p>' if code.continue_url else ""
    return _page(title, _text(outcome), onward)


def _text(words: str) -> str:
    return f"<p>{escape(words)}</p>"


def _page(title: str, *markup: str, status: int = 200) -> Response:
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>'
    body = f"<main><h1>{title}</h1>{''.join(markup)}</main>"
    return HTMLResponse(f'<!doctype html><html lang="en">{head}<style>{_STYLE}</style>{body}</html>', status, _HEADERS)
