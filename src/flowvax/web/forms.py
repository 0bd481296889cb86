"""Reading the fields of forms and URLs."""

import re

from starlette.datastructures import QueryParams
from starlette.requests import Request

from flowvax.errors import InputError, quote_name

MAX_BODY_BYTES = 64 * 1024

_INTEGER_PATTERN = re.compile(r"[0-9]{1,12}")


async def read_form(request: Request) -> QueryParams:
    """Parse a URL-encoded body. The console has no uploads, so it needs no multipart parser."""
    return QueryParams(await request.body())


def parse_integer(text: str, name: str, minimum: int = 0) -> int:
    """Parse the value of the field `name`, or raise InputError."""
    if not _INTEGER_PATTERN.fullmatch(text) or int(text) < minimum:
        raise InputError(
            f"{name} must be a whole number from {minimum} to {10**12 - 1:,}, "
            f"got {quote_name(text)}"
        )
    return int(text)
