"""Access tokens for SASL OAUTHBEARER, from the client credentials grant (RFC 6749, section 4.4)."""

import asyncio
import base64
import logging
import ssl
import threading
import time
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException
from typing import Annotated, Any
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode

import aiokafka.abc
import msgspec
from aiokafka.errors import KafkaConnectionError
from kafka.net.sasl.oauth import AbstractTokenProvider

from stream_monitor.errors import UserError
from stream_monitor.kafka.connection import OAuthCredentials

REQUEST_TIMEOUT_SECONDS = 10
MAX_RESPONSE_BYTES = 1_000_000
REFRESH_FRACTION = 0.8  # of a token's lifetime, as in the Java client
RETRY_DELAY_SECONDS = 2  # Kafka's clients reconnect ten times a second

log = logging.getLogger(__name__)


class TokenError(UserError):
    """The token endpoint is unreachable, or issues no token."""


class _TokenResponse(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"^[!-~]+\Z")]
    expires_in: float = 60  # seconds; the field is optional, so assume a short lifetime


class _ErrorResponse(msgspec.Struct):
    error: Annotated[str, msgspec.Meta(pattern=r"^[a-z_]{1,40}\Z")]


class _RedirectRefusingHandler(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        """Follow no redirect: urllib would send the client secret to the new address."""


class TokenProvider(AbstractTokenProvider):
    """kafka-python's provider. It caches one token for all connections and threads."""

    def __init__(self, credentials: OAuthCredentials, ssl_context: ssl.SSLContext) -> None:
        self._credentials = credentials
        self._opener = urllib.request.build_opener(
            urllib.request.HTTPSHandler(context=ssl_context), _RedirectRefusingHandler
        )
        self._lock = threading.Lock()
        self._token = self._last_error = ""
        self._refresh_time = self._expiry_time = 0.0  # in seconds since 1970

    def token(self) -> str:
        """Return an unexpired token. If a refresh fails, the previous token is used meanwhile."""
        with self._lock:
            if (now := time.time()) >= self._refresh_time:
                try:
                    response = self._request_token()
                except TokenError as error:
                    self._last_error = str(error)
                    self._refresh_time = time.time() + RETRY_DELAY_SECONDS
                else:
                    self._token, self._last_error = response.access_token, ""
                    self._refresh_time = now + REFRESH_FRACTION * response.expires_in
                    self._expiry_time = now + response.expires_in
            if self._last_error and time.time() >= self._expiry_time:
                raise TokenError(self._last_error)
            return self._token

    def extensions(self) -> Mapping[str, str]:
        return self._credentials.extensions

    def create_async_provider(self) -> AsyncTokenProvider:
        return AsyncTokenProvider(self)

    def _request_token(self) -> _TokenResponse:
        credentials = self._credentials
        form = {"grant_type": "client_credentials"}
        if credentials.scope:
            form["scope"] = credentials.scope
        login = f"{quote_plus(credentials.client_id)}:{quote_plus(credentials.client_secret)}"
        headers = {
            "Accept": "application/json",
            "Authorization": f"Basic {base64.b64encode(login.encode()).decode()}",
        }
        request = urllib.request.Request(credentials.token_url, urlencode(form).encode(), headers)
        try:
            with self._opener.open(request, timeout=REQUEST_TIMEOUT_SECONDS) as response:
                body = response.read(MAX_RESPONSE_BYTES)
            return msgspec.json.decode(body, type=_TokenResponse, strict=False)
        except HTTPError as error:
            cause = (
                f"{_describe_refusal(error)}. Check the URL, --oauth-client-id, --oauth-scope and "
                "STREAM_MONITOR_OAUTH_CLIENT_SECRET"
            )
        except (OSError, HTTPException) as error:
            cause = f"{error}. Check the URL, and that --tls-ca has its authority if it is private"
        except (msgspec.DecodeError, UnicodeError) as error:
            cause = f"its response is not a token ({error}). Check the URL"
        raise TokenError(f"no token from --oauth-token-url {credentials.token_url}: {cause}.")


def _describe_refusal(error: HTTPError) -> str:
    """Give the status and OAuth error code only: the rest of the body may echo the secret."""
    try:
        with error:
            code = msgspec.json.decode(error.read(MAX_RESPONSE_BYTES), type=_ErrorResponse).error
    except OSError, HTTPException, msgspec.DecodeError, UnicodeError:
        return f"HTTP status {error.code}"
    return f"HTTP status {error.code}, {code}"


class AsyncTokenProvider(aiokafka.abc.AbstractTokenProvider):
    """aiokafka's provider. It reports a failure as a connection error, which aiokafka retries."""

    def __init__(self, provider: TokenProvider) -> None:
        self._provider = provider

    async def token(self) -> str:
        try:
            return await asyncio.to_thread(self._provider.token)
        except TokenError as error:
            log.error("cannot log in to Kafka", extra={"cause": str(error)})
            raise KafkaConnectionError(str(error)) from None

    def extensions(self) -> Mapping[str, str]:
        return self._provider.extensions()
