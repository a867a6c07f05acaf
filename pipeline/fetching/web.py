"""Asking a web service, patiently."""

import email.utils
import threading
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import httpx

from pipeline.errors import InputError

FIRST_PAUSE_S, LONGEST_PAUSE_S = 1.0, 600
T = TypeVar("T")


class ServiceError(InputError):
    """A service failed, and may not next time."""


class TransientError(ServiceError):
    """A failure that is worth another try."""

    def __init__(self, message: str, asked_pause_s: float = 0) -> None:
        super().__init__(message)
        self.asked_pause_s = asked_pause_s


class DamagedError(TransientError):
    """A service sent a file that is not whole."""

    def __init__(self, message: str, content: bytes) -> None:
        super().__init__(message)
        self.content = content


class Web:
    """May be shared by threads: when one is told to wait, all wait."""

    def __init__(self, retries: int) -> None:
        self._client = httpx.Client(
            headers={"User-Agent": "thalweg"}, follow_redirects=True, timeout=httpx.Timeout(300, connect=30)
        )
        self._retries, self._not_before, self._closed = retries, 0.0, threading.Event()

    def close(self) -> None:
        self._closed.set()
        self._client.close()

    def patiently(self, request: Callable[[], T]) -> T:
        attempt = 0
        while not self._closed.wait(self._not_before - time.monotonic()):
            try:
                return request()
            except TransientError as error:
                if error.asked_pause_s > LONGEST_PAUSE_S:
                    raise ServiceError(
                        f"{error}; it asks for a pause of {error.asked_pause_s / 60:.0f} minutes"
                    ) from None
                if attempt == self._retries:
                    raise
                pause_s = max(FIRST_PAUSE_S * 2**attempt, error.asked_pause_s)
                self._not_before = max(self._not_before, time.monotonic() + pause_s)
                attempt += 1
        raise ServiceError("cancelled")

    def get(
        self, url: str, query: Mapping[str, str | float] | None = None, is_whole: Callable[[bytes], bool] = bool
    ) -> bytes | None:
        """The body, or None if the service says that there is no such thing."""

        def request() -> bytes | None:
            try:
                response = self._client.get(url, params=query)
            except httpx.RequestError as error:
                raise TransientError(f"{url}: {str(error) or type(error).__name__}") from None
            if response.status_code == 404:
                return None
            refusal = f"{url}: answered {response.status_code} {response.reason_phrase}"
            if response.status_code in (408, 429) or response.is_server_error:
                raise TransientError(refusal, _asked_pause_s(response))
            if response.status_code != 200:
                raise ServiceError(refusal)
            if not is_whole(response.content):
                raise DamagedError(f"{url}: sent something other than the whole file", response.content)
            return response.content

        return self.patiently(request)

    def require(self, url: str, query: Mapping[str, str | float] | None = None) -> bytes:
        if (content := self.get(url, query)) is None:
            raise ServiceError(f"{url}: answered 404 Not Found")
        return content


def _asked_pause_s(response: httpx.Response) -> float:
    asked = response.headers.get("Retry-After", "")
    if when := email.utils.parsedate_tz(asked):
        return email.utils.mktime_tz(when) - time.time()
    return float(asked) if asked.isdecimal() else 0
