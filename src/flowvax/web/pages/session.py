"""Logging in and out."""

from http import HTTPStatus

from starlette.requests import Request
from starlette.responses import Response

from flowvax.web.forms import read_form
from flowvax.web.rendering import render_template
from flowvax.web.urls import redirect_locally, to_local_url


async def handle_login(request: Request) -> Response:
    if request.method != "POST":
        return render_template("login.html", {"next_url": "/", "is_rejected": False})
    form = await read_form(request)
    return log_in_with_token(request, form.get("token", ""), form.get("next", "/"))


async def log_out(request: Request) -> Response:
    response = redirect_locally("/login")
    request.app.state.policy.end_session(request, response)
    return response


def log_in_with_token(request: Request, token: str, next_url: str) -> Response:
    """Set the session cookie and redirect to `next_url`, which takes the token out of the URL."""
    policy = request.app.state.policy
    if not policy.is_token(token):
        return render_login_page(next_url, is_rejected=True)
    response = redirect_locally(next_url)
    policy.start_session(request, response)
    return response


def render_login_page(next_url: str, is_rejected: bool = False) -> Response:
    context = {"next_url": to_local_url(next_url), "is_rejected": is_rejected}
    response = render_template("login.html", context, HTTPStatus.UNAUTHORIZED)
    response.headers["WWW-Authenticate"] = 'Bearer realm="flowvax"'
    return response
