"""The middleware that every request passes: it applies the `AccessPolicy` and sets the headers."""

from http import HTTPStatus
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flowvax.web.access import AccessPolicy
from flowvax.web.pages.session import log_in_with_token, render_login_page
from flowvax.web.urls import build_url

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # under no-referrer, a form's Origin would be "null"
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_READ_METHODS = ("GET", "HEAD")
_STATIC_PREFIX = "/static/"


class GuardMiddleware:
    def __init__(self, app: ASGIApp, policy: AccessPolicy) -> None:
        self._app = app
        self._policy = policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_static = scope["path"].startswith(_STATIC_PREFIX)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS)
                headers["Cache-Control"] = "no-cache" if is_static else "no-store"
            await send(message)

        is_public = is_static or scope["path"] == "/login"
        handler = self._intercept_request(Request(scope), is_public) or self._app
        await handler(scope, receive, send_with_headers)

    def _intercept_request(self, request: Request, is_public: bool) -> Response | None:
        """Return the response to a request that must not reach the pages."""
        if not self._policy.is_known_host(request):
            return PlainTextResponse(
                "The console does not answer to this host name. Open the address that it printed, "
                "or start it with --allow-host NAME.",
                HTTPStatus.BAD_REQUEST,
            )
        is_read = request.method in _READ_METHODS
        if not is_read and not self._policy.is_same_origin(request):
            return PlainTextResponse(
                "The request came from another site, so nothing was changed. Behind a reverse "
                "proxy, start the console with --allow-host NAME.",
                HTTPStatus.FORBIDDEN,
            )
        if is_read and "token" in request.query_params:
            return log_in_with_token(request, request.query_params["token"], _get_target(request))
        if is_public or self._policy.is_authenticated(request):
            return None
        return render_login_page(_get_target(request) if is_read else "/")


def _get_target(request: Request) -> str:
    """Return the path and query of `request`, without the token."""
    parameters = {key: value for key, value in request.query_params.items() if key != "token"}
    return build_url(quote(request.scope["path"]), parameters)
