"""Who may use the service."""

import ipaddress
import secrets
from collections.abc import Mapping
from urllib.parse import urlsplit

from everlearn.errors import EverlearnError

SHORTEST_TOKEN = 16


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def check_exposure(host: str, token: str | None) -> None:
    if token is None and not is_loopback(host):
        raise EverlearnError(
            f"On {host}, other machines can reach the index, so it needs a token. Set "
            f"EVERLEARN_TOKEN to a secret of at least {SHORTEST_TOKEN} characters."
        )
    if token is not None and not (len(token) >= SHORTEST_TOKEN and token.isascii()):
        raise EverlearnError(f"The token needs at least {SHORTEST_TOKEN} characters, all ASCII.")


def refusal(headers: Mapping[str, str], path: str, token: str | None) -> tuple[int, str] | None:
    """The status and the reason, if a request is not to be served."""
    host = headers.get("host", "")
    try:
        name, origin = urlsplit(f"//{host}").hostname, urlsplit(headers.get("origin", f"//{host}"))
    except ValueError:
        return 400, "The Host or Origin header is malformed."
    # Another site can point its own name at this machine, and would then count as the same origin.
    if token is None and not is_loopback(name):
        return 403, "Without a token, this service answers only as localhost."
    if not path.startswith("/api/"):  # the page itself holds nothing of the index
        return None
    site = headers.get("sec-fetch-site", "none")
    if origin.netloc != host or site not in ("same-origin", "none"):
        return 403, "Requests from other sites are refused."
    given = headers.get("authorization", "").encode()
    if token is not None and not secrets.compare_digest(given, f"Bearer {token}".encode()):
        return 401, "The token is missing or wrong. Send it as 'Authorization: Bearer TOKEN'."
    return None
