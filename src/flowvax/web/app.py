"""The console's routes."""

from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from flowvax.errors import InputError
from flowvax.web.access import AccessPolicy
from flowvax.web.endpoint import create_endpoint
from flowvax.web.forms import MAX_BODY_BYTES
from flowvax.web.guard import GuardMiddleware
from flowvax.web.pages import errors, health, incident, queue, session, traffic, verdicts


def create_app(directory: Path, policy: AccessPolicy) -> Starlette:
    """Return the console of the state directory `directory`."""
    app = Starlette(
        routes=[
            Route("/", create_endpoint(queue.show_queue)),
            Route("/incidents.csv", create_endpoint(queue.export_queue)),
            Route("/status.json", create_endpoint(queue.get_live_status)),
            Route("/incidents/{incident_id}", create_endpoint(incident.show_incident)),
            Route("/host", create_endpoint(traffic.show_host)),
            Route("/destination", create_endpoint(traffic.show_destination)),
            Route("/suppressions", create_endpoint(verdicts.show_suppressions)),
            Route("/verdicts", create_endpoint(verdicts.add_verdicts), methods=["POST"]),
            Route("/verdicts/undo", create_endpoint(verdicts.undo_verdicts), methods=["POST"]),
            Route("/health", create_endpoint(health.show_health)),
            Route("/login", session.handle_login, methods=["GET", "POST"]),
            Route("/logout", session.log_out, methods=["POST"]),
            Mount("/static", StaticFiles(packages=[("flowvax.web", "static")])),
        ],
        middleware=[Middleware(GuardMiddleware, policy)],
        exception_handlers=dict.fromkeys((HTTPException, InputError, OSError), errors.render_error),
        max_body_size=MAX_BODY_BYTES,
    )
    app.state.directory = directory
    app.state.policy = policy
    return app
