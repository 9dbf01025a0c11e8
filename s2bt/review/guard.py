"""Who may talk to the app: only its own page, and off this machine only with the token."""

import ipaddress
import secrets
from typing import Any

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

MAX_BODY = 64 << 10
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def refusal(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)


class Guard:
    """ASGI middleware. With a token any Host will do, since no other site's page can know it."""

    def __init__(self, app: Any, token: str) -> None:
        self.app, self.token = app, token

    def _knows(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(errors="replace"), self.token.encode())

    def _stop(self, request: Request) -> Response | None:
        host, headers = request.headers.get("host", ""), request.headers
        name, _, port = host.rpartition(":") if host[-1:].isdigit() and ":" in host else (host, "", "")
        if not self.token and not (is_loopback(name) and (port or "0").isdecimal()):
            return refusal(403, "This app answers only to localhost. To reach it by another name, give --token.")
        if headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}"):
            return refusal(403, "Pages of other sites may not use this app.")
        if headers.get("sec-fetch-site") in ("cross-site", "same-site") and request.scope["path"] != "/":
            return refusal(403, "Pages of other sites may not use this app.")
        cookie = f"s2bt-{port if port.isdecimal() else ''}"
        if self.token and self._knows(request.query_params.get("token", "")):
            entry = RedirectResponse("./", 303)  # Takes the token out of the address bar.
            entry.set_cookie(cookie, self.token, httponly=True, samesite="lax")
            return entry
        given = request.cookies.get(cookie, ""), headers.get("authorization", "").removeprefix("Bearer ")
        if self.token and not any(map(self._knows, given)):
            return refusal(401, "Open the link that `s2bt review` printed, with its token.")
        if request.method == "POST":
            length = headers.get("content-length", "")
            if not length.isdecimal() or int(length) > MAX_BODY or "transfer-encoding" in headers:
                return refusal(413, f"A request must state its length, of at most {MAX_BODY >> 10} KB.")
            if not headers.get("content-type", "").startswith("application/json"):
                return refusal(415, "Send JSON, as application/json.")
        return None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        async def guarded(message: Any) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._stop(Request(scope)) or self.app)(scope, receive, guarded)
