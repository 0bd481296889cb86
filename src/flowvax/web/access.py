"""Who may use the console: the token, the session cookie, and the checks of Host and Origin."""

import hmac
import re
import secrets
from collections.abc import Iterable
from urllib.parse import SplitResult, urlsplit

from starlette.requests import Request
from starlette.responses import Response

from flowvax.errors import InputError, quote_name

MIN_TOKEN_LENGTH = 16

_GENERATED_TOKEN_BYTES = 24
_TOKEN_PATTERN = re.compile(rf"[!-~]{{{MIN_TOKEN_LENGTH},512}}")
_AUTHORITY_PATTERN = re.compile(r"([a-z0-9_.-]+|\[[0-9a-f:.]+\])(:[0-9]{1,5})?")
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


def generate_token() -> str:
    return secrets.token_urlsafe(_GENERATED_TOKEN_BYTES)


def parse_token(text: str, source_name: str) -> str:
    """Return the token in `text`. The error names `source_name`, and never shows `text`."""
    token = text.strip()
    if not _TOKEN_PATTERN.fullmatch(token):
        raise InputError(
            f"{source_name}: a token must be {MIN_TOKEN_LENGTH} to 512 ASCII characters "
            "without spaces; `openssl rand -hex 24` makes one"
        )
    return token


class AccessPolicy:
    """Accepts requests that know `token`, for this machine's own names or for `extra_hosts`.

    Each of `extra_hosts` is a name as the address bar shows it, with its port if it has one.
    """

    def __init__(self, token: str, extra_hosts: Iterable[str] = ()) -> None:
        self._token = token
        # Browsers send a cookie to every port of a host, so the cookie does not hold the token.
        self._session_key = hmac.new(token.encode(), b"session", "sha256").hexdigest()
        self._extra_authorities = set()
        self._host_names = set(_LOOPBACK_NAMES)
        for host in extra_hosts:
            authority = _parse_authority(host)
            if authority is None:
                raise InputError(
                    f"--allow-host must be a name such as triage.example.org or "
                    f"triage.example.org:8443, got {quote_name(host)}"
                )
            self._extra_authorities.add(authority.netloc)
            self._host_names.add(str(authority.hostname))

    def is_known_host(self, request: Request) -> bool:
        """Check the Host header, which under DNS rebinding has the name of a foreign site."""
        authority = _parse_authority(request.headers.get("host", ""))
        local_address, _ = request.scope["server"]
        return authority is not None and authority.hostname in {*self._host_names, local_address}

    def is_same_origin(self, request: Request) -> bool:
        """Check that no foreign page made the request. Only browsers send these headers."""
        origin = request.headers.get("origin")
        if origin is None:
            return request.headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        _, _, authority = origin.lower().partition("://")
        return authority in {request.headers["host"].lower(), *self._extra_authorities}

    def is_token(self, candidate: str) -> bool:
        return _is_equal(candidate.strip(), self._token)

    def is_authenticated(self, request: Request) -> bool:
        """Return whether `request` has the session cookie, or the token as a bearer token."""
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self.is_token(credentials):
            return True
        return _is_equal(request.cookies.get(_get_cookie_name(request), ""), self._session_key)

    def start_session(self, request: Request, response: Response) -> None:
        response.set_cookie(
            _get_cookie_name(request),
            self._session_key,
            secure=request.scope["scheme"] == "https",
            httponly=True,
            samesite="lax",  # so that a link from a ticket works; no GET changes anything
        )

    def end_session(self, request: Request, response: Response) -> None:
        response.delete_cookie(_get_cookie_name(request), httponly=True)


def _parse_authority(text: str) -> SplitResult | None:
    """Parse HOST or HOST:PORT, or return None if `text` is neither."""
    text = text.lower()
    if not _AUTHORITY_PATTERN.fullmatch(text):
        return None
    try:
        return urlsplit(f"//{text}")
    except ValueError:  # the brackets hold no IPv6 address
        return None


def _get_cookie_name(request: Request) -> str:
    """The name has the port, so that two consoles on one machine do not replace each other's."""
    _, port = request.scope["server"]
    return f"flowvax_session_{port}"


def _is_equal(candidate: str, secret: str) -> bool:
    """Compare in constant time."""
    return hmac.compare_digest(candidate.encode(errors="replace"), secret.encode())
