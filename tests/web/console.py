"""A console on loopback, and a client that reads its pages."""

import html
import re
import threading
from contextlib import contextmanager
from copy import replace

import requests

from flowvax.web import server
from tests.storage.factories import make_alert

TOKEN = "a-token-for-these-tests"
TIMEOUT_SECONDS = 120
MARKUP = '"><img src=x onerror=a=1></title><script>a=1</script>{{7*7}}'


@contextmanager
def run_server(app, host="127.0.0.1"):
    """Yield the base URL, without a final slash. Connections queue until the server is ready."""
    with server.open_listener(host, 0) as listener:
        base_url = server.get_base_url(listener).removesuffix("/")
        http_server = server.create_server(app)
        thread = threading.Thread(target=http_server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield base_url
        finally:
            http_server.should_exit = True
            thread.join(TIMEOUT_SECONDS)


class Client(requests.Session):
    """Takes paths, keeps cookies, and ignores the environment's proxies."""

    def __init__(self, base_url):
        super().__init__()
        self.base_url = base_url
        self.trust_env = False
        self.headers["Connection"] = "close"  # the server may close an idle one at any moment

    def request(self, method, path, **options):
        return super().request(method, self.base_url + path, timeout=TIMEOUT_SECONDS, **options)

    def get_text(self, path, **parameters):
        response = self.get(path, params=parameters)
        assert response.status_code == 200, extract_text(response)
        return extract_text(response)

    def list_ids(self, path="/"):
        return extract_ids(self.get(path))

    def post_verdict(self, verdict, *incident_ids, **fields):
        """Give `verdict` on the first version of each incident."""
        selection = [f"{incident_id}@1" for incident_id in incident_ids]
        return self.post("/verdicts", {"incident": selection, "verdict": verdict, **fields})


def extract_text(response):
    """Return the page's text without tags, with each run of whitespace as one space."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def extract_ids(response):
    assert response.status_code == 200, extract_text(response)
    return re.findall(r'class="title" href="/incidents/([^"?]+)', response.text)


def extract_attribute(response, pattern):
    """Return the quoted attribute value that follows the regular expression `pattern`."""
    return html.unescape(re.search(pattern + '="([^"]*)"', response.text)[1])


def make_ranked_alerts(count):
    """Return the incidents i0, i1 and so on, in order of rank, each to its own name."""
    return [
        make_alert(
            f"i{index}",
            0.69 - index / 10_000,
            name=f"host{index}.example",
            summary=f"beacon: to host{index}.example",
        )
        for index in range(count)
    ]


def make_markup_alert(text=MARKUP):
    """Return an alert that has `text` wherever a log can put a string."""
    alert = make_alert("markup")
    example = replace(alert.finding.example, uid=text, src_ip=text, dst_ip=text)
    return make_alert(
        "markup",
        name=text,
        summary=f"beacon: {text}",
        reasons=(text,),
        src_ip=text,
        sources=(text,),
        destinations=(text,),
        sensor=text,
        src_mac=text,
        evidence={"query": text},
        example=example,
    )
