"""Telling a file that the Hub lacks from one that it failed to send.

The libraries take both for an optional file that is absent, and go on with their defaults.
"""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock
from urllib.parse import unquote

from harness.core.errors import UsageError, summarise

_FILE = re.compile(r"/((?:[^/]+/)?[^/]+)/resolve/([^/]+)/([^?]+)")
_TRY_AGAIN = (408, 429)


@contextmanager
def refusing_outages() -> Iterator[None]:
    """Raises UsageError if a request for a file failed, and the cache cannot answer for it."""
    hub = importlib.import_module("huggingface_hub")
    client = type(hub.get_session())
    failures: dict[tuple[str, ...], str] = {}
    plain_send = client.send

    def send(self: Any, request: Any, **options: Any) -> Any:
        found = _FILE.search(request.url.raw_path.decode())
        file = tuple(map(unquote, found.groups())) if found else ()
        try:
            response = plain_send(self, request, **options)
        except Exception as error:
            failures[file] = summarise(error)
            raise
        failures.pop(file, None)
        if response.status_code >= 500 or response.status_code in _TRY_AGAIN:
            failures[file] = f"HTTP {response.status_code}"
        return response

    try:
        with mock.patch.object(client, "send", send):
            yield
    finally:
        for (repo, revision, name), why in [item for item in failures.items() if item[0]]:
            if not is_known_to_the_cache(repo, name, revision):
                raise UsageError(
                    f"The Hub failed to send {name} of {repo} ({why}). Try again, or set "
                    "HF_HUB_OFFLINE=1 to go by what is downloaded."
                )


def is_known_to_the_cache(repo: str, name: str, revision: str | None) -> bool:
    """It has the file, or has noted that there is none."""
    hub = importlib.import_module("huggingface_hub")
    return hub.try_to_load_from_cache(repo, name, revision=revision) is not None
