"""The token, the checks of Host and Origin, and the headers."""

import pytest

from flowvax.errors import InputError
from flowvax.web.access import AccessPolicy
from flowvax.web.forms import MAX_BODY_BYTES
from flowvax.web.urls import to_local_url
from tests.storage.factories import record_alerts
from tests.web.console import TOKEN, Client, extract_attribute, make_ranked_alerts, run_server

VERDICT_FORM = {"incident": "i0@1", "verdict": "benign"}


@pytest.fixture(autouse=True)
def one_incident(store):
    record_alerts(store.database, *make_ranked_alerts(1))


def test_every_route_but_the_login_needs_the_token(app, anonymous_client, store):
    routes = [route for route in app.routes if route.path not in ("/login", "/static")]
    assert len(routes) > 10
    for route in routes:
        path = route.path.format(incident_id="i0")
        for method in route.methods:
            response = anonymous_client.request(method, path, data=VERDICT_FORM)
            assert response.status_code == 401, path
            assert "host0.example" not in response.text
    assert store.count_suppressions() == 0


def test_token_in_the_url_logs_in_and_is_dropped_from_it(anonymous_client, base_url):
    response = anonymous_client.get(f"/?view=all&token={TOKEN}")
    assert response.url == f"{base_url}/?view=all"
    assert anonymous_client.list_ids() == ["i0"]


def test_cookie_is_private_and_does_not_hold_the_token(anonymous_client):
    cookie = anonymous_client.get(f"/?token={TOKEN}", allow_redirects=False).headers["set-cookie"]
    assert {"HttpOnly", "SameSite=lax"} <= set(cookie.split("; "))
    assert TOKEN not in cookie


def test_cookie_is_secure_behind_a_tls_proxy(anonymous_client):
    response = anonymous_client.get(
        f"/?token={TOKEN}", headers={"X-Forwarded-Proto": "https"}, allow_redirects=False
    )
    assert "Secure" in response.headers["set-cookie"].split("; ")


@pytest.mark.parametrize("token", ["", TOKEN[:-1], TOKEN + "x", TOKEN.upper(), "é" * 20])
def test_wrong_token_is_refused(anonymous_client, token):
    assert anonymous_client.get("/", params={"token": token}).status_code == 401
    assert anonymous_client.post("/login", {"token": token}).status_code == 401
    assert not anonymous_client.cookies


def test_wrong_cookie_is_refused(client):
    (cookie,) = client.cookies
    cookie.value = cookie.value[::-1]
    assert client.get("/").status_code == 401


def test_login_form_returns_to_the_requested_page(anonymous_client, base_url):
    login_page = anonymous_client.get("/incidents/i0?view=all")
    next_url = extract_attribute(login_page, 'name="next" value')
    response = anonymous_client.post("/login", {"token": TOKEN, "next": next_url})
    assert response.url == f"{base_url}/incidents/i0?view=all"


def test_script_can_send_the_token_as_a_bearer(anonymous_client):
    response = anonymous_client.get("/incidents.csv", headers={"Authorization": f"Bearer {TOKEN}"})
    assert "host0.example" in response.text


def test_logout_ends_the_session(client):
    client.post("/logout")
    assert client.get("/").status_code == 401


@pytest.mark.parametrize(
    ("host", "expected_status"),
    [
        ("localhost:9000", 200),
        ("[::1]:9000", 200),
        ("Triage.example", 200),
        ("other.example", 400),
        ("127.0.0.1.other.example", 400),
        ("other.example@localhost", 400),
        ("[.]", 400),
    ],
)
def test_host_header_must_be_a_known_name(anonymous_client, host, expected_status):
    headers = {"Host": host, "Authorization": f"Bearer {TOKEN}"}
    assert anonymous_client.get("/", headers=headers).status_code == expected_status


def test_address_that_it_listens_on_is_a_known_host(app):
    with run_server(app, "127.0.0.2") as url:
        assert Client(url).list_ids(f"/?token={TOKEN}") == ["i0"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "https://triage.example:8443"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_form_from_another_origin_changes_nothing(client, store, headers):
    assert client.post("/verdicts", VERDICT_FORM, headers=headers).status_code == 403
    assert store.count_suppressions() == 0


@pytest.mark.parametrize("origin", [None, "https://triage.example"])
def test_form_from_the_console_or_its_proxy_is_accepted(client, store, base_url, origin):
    client.post("/verdicts", VERDICT_FORM, headers={"Origin": origin or base_url})
    assert store.count_suppressions() == 1


def test_get_request_records_no_verdict(client, store):
    assert client.get("/verdicts", params=VERDICT_FORM).status_code == 405
    assert store.count_suppressions() == 0


@pytest.mark.parametrize("path", ["/", "/login", "/missing", "/?page=x", "/incidents.csv"])
def test_responses_forbid_inline_scripts_framing_and_caching(client, path):
    headers = client.get(path).headers
    directives = set(headers["content-security-policy"].split("; "))
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= directives
    assert headers["cache-control"] == "no-store"


def test_large_body_is_refused(anonymous_client):
    assert anonymous_client.post("/login", b"x" * (MAX_BODY_BYTES + 1)).status_code == 413


@pytest.mark.parametrize(
    "url", ["https://other.example", "//other.example", "/\\other.example", "/\t/other.example", ""]
)
def test_redirect_stays_on_the_console(client, url):
    for path, fields in (("/login", {"token": TOKEN}), ("/verdicts", VERDICT_FORM)):
        response = client.post(path, fields | {"next": url}, allow_redirects=False)
        assert response.headers["location"].partition("?")[0] == "/"


def test_local_url_keeps_its_query_and_fragment():
    assert to_local_url("/?q=a%2Fb#row-3") == "/?q=a%2Fb#row-3"


def test_extra_host_must_be_a_name():
    with pytest.raises(InputError, match="--allow-host must be a name"):
        AccessPolicy(TOKEN, ["https://triage.example/"])
