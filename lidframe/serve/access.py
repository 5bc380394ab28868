"""Access control: the bearer token, and checks against cross-origin requests and DNS rebinding."""

import hmac
import ipaddress
import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from lidframe.errors import LidframeError
from lidframe.serve.limits import HttpError
from lidframe.storage.text import read_text

TOKEN_VARIABLE = "LIDFRAME_TOKEN"
#: A browser can't set a WebSocket's headers, and a URL would be logged by proxies. So a page offers
#: the subprotocols SUBPROTOCOL and "token." + the token in hexadecimal, and the server picks the first.
SUBPROTOCOL = "lidframe"


def find_token(file: str | os.PathLike[str] | None) -> str | None:
    """The token in `file`, or else in the environment."""
    token = (os.environ.get(TOKEN_VARIABLE, "") if not file else read_text(Path(file))).strip()
    if not (file or token):
        return None
    if not re.fullmatch(r"[!-~]+", token):
        raise LidframeError(
            f"{file or TOKEN_VARIABLE} should hold only the token: one word of ASCII letters, digits and "
            "punctuation. To make one: openssl rand -hex 24"
        )
    return token


class AccessPolicy:
    """The rules for a server that listens on the IP address `address`.

    An application isn't told where its server listens. Its `address` is None, and each connection's counts.
    """

    def __init__(
        self, address: str | None, token: str | None, no_token: bool, host_names: Iterable[str]
    ) -> None:
        self._address, self._token, self._no_token = address, token, no_token
        self.needs_token = bool(token)
        self._host_names = {"localhost", *map(_parse_host_name, host_names)} - {""}
        if address and self._is_unprotected(address):
            raise LidframeError(
                f"other machines can reach {address}, so it needs a token. Set {TOKEN_VARIABLE} or pass "
                "--token-file FILE; or pass --no-token to let in anyone who can reach it."
            )

    def check_connection(self, headers: Mapping[str, str], local_address: str) -> None:
        """Browsers send `Origin` with every upload and WebSocket, and a page can't forge it or `Host`."""
        address = self._address or local_address
        if self._is_unprotected(address):
            raise HttpError(
                403,
                f"this application serves only loopback, since it has no token. Set {TOKEN_VARIABLE}, or "
                "pass token_file or no_token=True to create_app.",
            )
        host, origin = headers.get("host", ""), headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host.lower()}", f"https://{host.lower()}"):
            raise HttpError(403, "pages of other origins may not use this server.")
        # A site can point its own name at this machine (DNS rebinding); its pages then seem to be ours.
        # They would lack the token. On an open network, programs may use any name that the machine has.
        is_private = _is_loopback(address) and bool(self._address or not self._no_token)
        may_be_rebound = not self._token and (is_private or origin is not None)
        name = _parse_host_name(host)
        if may_be_rebound and name not in self._host_names and not _parse_ip_address(name):
            remedy = "start it with --allow-host" if self._address else "pass allow_hosts to create_app"
            raise HttpError(403, f"this server isn't known as {name!r}. Use its IP address, or {remedy}.")

    def check_token(self, headers: Mapping[str, str], subprotocols: Iterable[str]) -> None:
        if not self._token:
            return
        scheme, _, candidate = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _matches_secret(candidate.strip(), self._token):
            return
        if not any(
            _matches_secret(protocol, f"token.{self._token.encode().hex()}") for protocol in subprotocols
        ):
            raise HttpError(
                401, "the token is missing or wrong. Send the header Authorization: Bearer TOKEN."
            )

    def _is_unprotected(self, address: str) -> bool:
        """A Unix socket and an in-process test client have no IP address, and no network reaches them."""
        is_reachable = _parse_ip_address(address) is not None and not _is_loopback(address)
        return is_reachable and not (self._token or self._no_token)


def _matches_secret(candidate: str, secret: str) -> bool:
    return hmac.compare_digest(candidate.encode(errors="replace"), secret.encode())


def _parse_host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(address: str) -> bool:
    return (parsed := _parse_ip_address(address)) is not None and parsed.is_loopback


@lru_cache(maxsize=64)
def _parse_ip_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None
