"""A server that is ready, as a case sees it."""

from __future__ import annotations

import http.client
import json
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from benchgate_runner.protocol import Device

_ANSWER_S = 10
# Where SGLang tells about itself: in newer versions, and in older ones.
SGLANG_PAGES = ("/server_info", "/get_server_info")


@dataclass(frozen=True)
class Endpoint:
    # Without `/v1`.
    url: str
    key: str = field(default="", repr=False)
    version: str = ""
    # The rest is known only of a server that benchgate has started. `pid` is the parent of its processes.
    pid: int = 0
    devices: tuple[Device, ...] = ()
    startup_s: float = 0.0
    # Whether the client's CPU is shared on purpose, as in tests.
    shared_cpu: bool = False

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key}"} if self.key else {}

    @property
    def port(self) -> int:
        parts = urlsplit(self.url)
        return parts.port or (443 if parts.scheme == "https" else 80)

    def get(self, path: str) -> tuple[int, dict[str, Any]]:
        """The status, and the answer if that is a JSON object."""
        status, body = self.read(path)
        with suppress(ValueError):
            if isinstance(answer := json.loads(body), dict):
                return status, answer
        return status, {}

    def read(self, path: str) -> tuple[int, bytes]:
        """Raises OSError if there is no answer."""
        parts = urlsplit(self.url)
        connect = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        try:
            with closing(connect(parts.netloc, timeout=_ANSWER_S)) as connection:
                connection.request("GET", parts.path + path, headers=self.headers)
                response = connection.getresponse()
                return response.status, response.read()
        except http.client.HTTPException as error:
            raise ConnectionError(f"it does not speak HTTP: {error!r}") from None
