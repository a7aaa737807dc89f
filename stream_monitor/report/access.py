"""Decides who may send events through the API."""

import hmac
import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from stream_monitor.errors import UserError
from stream_monitor.messages import MAX_NAME_LENGTH
from stream_monitor.report.payloads import WriteAccess

TOKENS_VARIABLE = "STREAM_MONITOR_WRITE_TOKENS"
MIN_TOKEN_LENGTH = 16  # characters; nothing limits the rate of guesses


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def is_cross_origin(headers: Mapping[str, str]) -> bool:
    """Return whether a page of another origin made the request. A script sends neither header.

    Sec-Fetch-Site takes precedence, because a proxy may have replaced the Host header.
    """
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


def has_loopback_host(headers: Mapping[str, str]) -> bool:
    """A page that reaches a loopback server by DNS rebinding has another Host header."""
    try:
        return is_loopback(urlsplit(f"//{headers.get('host', '')}").hostname)
    except ValueError:
        return False


@dataclass(frozen=True)
class WritePolicy:
    access: WriteAccess = "off"
    users_by_token: Mapping[str, str] = field(default_factory=dict, repr=False)
    user_header: str | None = None

    def identify_user(self, headers: Mapping[str, str]) -> str | None:
        """Return the user that a bearer token or the proxy's header names."""
        scheme, _, sent_token = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            for token, user in self.users_by_token.items():
                if hmac.compare_digest(sent_token.encode(), token.encode()):
                    return user
        if not self.user_header:
            return None
        # The server decodes a header as Latin-1, and proxies send UTF-8.
        name = headers.get(self.user_header.lower(), "").encode("latin-1").decode(errors="replace")
        return name[:MAX_NAME_LENGTH] or None


def build_write_policy(
    allow_writes: bool, host: str, tokens: str | None, user_header: str | None
) -> WritePolicy:
    """`tokens` has entries NAME:TOKEN, separated by commas or newlines."""
    if not allow_writes:
        return WritePolicy()
    users_by_token = _parse_tokens(tokens or "")
    if user_header:
        return WritePolicy("proxy", users_by_token, user_header)
    if users_by_token:
        return WritePolicy("token", users_by_token)
    if not is_loopback(host):
        raise UserError(
            f"--allow-writes on --host {host} needs a login: set {TOKENS_VARIABLE}, "
            "or give --user-header behind a proxy that has one"
        )
    return WritePolicy("open")


def _parse_tokens(text: str) -> dict[str, str]:
    users_by_token: dict[str, str] = {}
    entries = filter(None, map(str.strip, re.split(r"[,\n]", text.removeprefix("\ufeff"))))
    for number, entry in enumerate(entries, 1):
        user, _, token = (part.strip() for part in entry.partition(":"))
        is_valid = 0 < len(user) <= MAX_NAME_LENGTH and len(token) >= MIN_TOKEN_LENGTH
        if not (is_valid and token.isascii()) or token in users_by_token:
            raise UserError(
                f"entry {number} of {TOKENS_VARIABLE} must be NAME:TOKEN, with a token of its own "
                f"that has at least {MIN_TOKEN_LENGTH} ASCII characters"
            )
        users_by_token[token] = user
    return users_by_token
