"""Asking a web service, patiently."""

import email.utils
import threading
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import httpx

from pipeline.errors import InputError

FIRST_PAUSE_S, LONGEST_PAUSE_S = 1.0, 600
NOTICED_PAUSE_S = 60
READ_TIMEOUT_S = 300
# Only an outage in mid-download is worth more than a minute: not a wrong address, a damaged file or a spent quota.
BRIEF_RETRIES = 6
T = TypeVar("T")


class ServiceError(InputError):
    """A service failed, and may not next time."""


class TransientError(ServiceError):
    """A failure that is worth another try."""

    def __init__(self, message: str, asked_pause_s: float = 0) -> None:
        super().__init__(message)
        self.asked_pause_s = asked_pause_s


class OutageError(TransientError):
    """A service is out of reach, or out of order."""


class DamagedError(TransientError):
    """A service sent a file that is not whole."""

    def __init__(self, message: str, content: bytes) -> None:
        super().__init__(message)
        self.content = content


class Web:
    """May be shared by threads: when one is told to wait, all wait."""

    def __init__(self, retries: int, say: Callable[[str], None] = print) -> None:
        self._client = httpx.Client(
            headers={"User-Agent": "thalweg"}, follow_redirects=True, timeout=httpx.Timeout(READ_TIMEOUT_S, connect=30)
        )
        self._retries = retries
        self._say = say
        self._not_before = 0.0
        self._closed = threading.Event()
        self._answering_hosts: set[str] = set()

    def close(self) -> None:
        self._closed.set()
        self._client.close()

    def patiently(self, url: str, request: Callable[[], T]) -> T:
        """Make a request of the service at `url`, and again if it fails in a way that may pass."""
        host = httpx.URL(url).host
        attempt = 0
        while not self._closed.wait(self._not_before - time.monotonic()):
            try:
                answer = request()
            except TransientError as error:
                if error.asked_pause_s > LONGEST_PAUSE_S:
                    raise ServiceError(
                        f"{error}; it asks for a pause of {error.asked_pause_s / 60:.0f} minutes"
                    ) from None
                broke_off = isinstance(error, OutageError) and host in self._answering_hosts
                if attempt >= (self._retries if broke_off else min(self._retries, BRIEF_RETRIES)):
                    raise
                pause_s = max(min(FIRST_PAUSE_S * 2**attempt, LONGEST_PAUSE_S), error.asked_pause_s)
                if pause_s >= NOTICED_PAUSE_S:
                    self._say(f"{error}; trying again in {pause_s / 60:.0f} min")
                self._not_before = max(self._not_before, time.monotonic() + pause_s)
                attempt += 1
            else:
                self._answering_hosts.add(host)
                return answer
        raise ServiceError("cancelled")

    def get(
        self,
        url: str,
        query: Mapping[str, str | float] | None = None,
        is_whole: Callable[[bytes], bool] = bool,
        byte_range: tuple[int, int] | None = None,
    ) -> bytes | None:
        """The body, or None if the service says that there is no such thing. `byte_range` is an offset and a length."""
        headers = {"Range": f"bytes={byte_range[0]}-{sum(byte_range) - 1}"} if byte_range else {}

        def request() -> bytes | None:
            try:
                with self._client.stream("GET", url, params=query, headers=headers) as response:
                    if byte_range and response.status_code == 200:  # the whole file may be gigabytes
                        raise ServiceError(f"{url}: cannot send part of a file; choose another mirror")
                    response.read()
            except httpx.RequestError as error:
                raise OutageError(f"{url}: {str(error) or type(error).__name__}") from None
            if response.status_code == 404:
                return None
            refusal = f"{url}: answered {response.status_code} {response.reason_phrase}"
            if is_outage(response.status_code):
                raise OutageError(refusal, _asked_pause_s(response))
            if response.status_code != (206 if byte_range else 200):
                raise ServiceError(refusal)
            if not is_whole(response.content):
                if response.content.lstrip().startswith(b"<"):
                    raise OutageError(f"{url}: sent a web page in place of the file")
                raise DamagedError(f"{url}: sent something other than the whole file", response.content)
            return response.content

        return self.patiently(url, request)

    def require(self, url: str, query: Mapping[str, str | float] | None = None) -> bytes:
        if (content := self.get(url, query)) is None:
            raise ServiceError(f"{url}: answered 404 Not Found")
        return content


def is_outage(status: int) -> bool:
    return status in (408, 429) or status >= 500


def _asked_pause_s(response: httpx.Response) -> float:
    asked = response.headers.get("Retry-After", "")
    if when := email.utils.parsedate_tz(asked):
        return email.utils.mktime_tz(when) - time.time()
    return float(asked) if asked.isdecimal() else 0
