"""Follows a URL's redirects, so that obstore need not.

Its client would give the next host the whole URL as a Referer, signed query and all, and every
header but Authorization. It has no option to stop that, so `fences` makes the attempt fail.
"""

import contextlib
import http.client
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

from interop.checkpoint.remote import failures
from interop.errors import DownloadError

_MOST_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_FIRST_PAUSE = 0.1


class Target(NamedTuple):
    url: str
    headers: Mapping[str, Any]


class _StayPut(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *arguments: object) -> None:
        return None


class Follower:
    """`options` are obstore's client options."""

    def __init__(self, options: Mapping[str, Any], timeout: float, retries: int) -> None:
        self._options, self._timeout, self._retries = options, timeout, retries

    def follow(self, target: Target, label: str) -> Target:
        """The headers go only to the first scheme, host and port."""
        for _ in range(_MOST_REDIRECTS):
            if (location := self._location(target, label)) is None:
                return target
            old, new = urlsplit(target.url), urlsplit(url := urljoin(target.url, location))
            if new.scheme not in ("https", old.scheme):
                raise DownloadError(
                    f"{label}: it is redirected to a less secure kind of address, as from https:// "
                    "to http://"
                )
            target = Target(url, target.headers if new[:2] == old[:2] else {})
        raise DownloadError(f"{label}: it is redirected too many times")

    def _location(self, target: Target, label: str) -> str | None:
        headers = {**target.headers, "Range": "bytes=0-0", "User-Agent": "tensor-interop"}
        for attempt in range(self._retries + 1):
            time.sleep(_FIRST_PAUSE * (2**attempt - 1))
            try:
                request = urllib.request.Request(target.url, headers=headers)
                with self._opener(target.url).open(request, timeout=self._timeout):
                    return None
            except urllib.error.HTTPError as error:
                with contextlib.closing(error):
                    if error.code in _REDIRECTS and "Location" in error.headers:
                        return error.headers["Location"]
                    if error.code < 500 and error.code not in (408, 429):
                        return None  # obstore is about to get the same answer, and reports it.
                    why = failures.describe_status(error.code)
            except (OSError, ValueError, http.client.HTTPException) as error:
                why = failures.describe(error)
        raise DownloadError(f"{label}: {why}")

    def _opener(self, url: str) -> urllib.request.OpenerDirector:
        handlers: list[urllib.request.BaseHandler] = [_StayPut()]
        if proxy := self._options.get("proxy_url"):
            handlers.append(urllib.request.ProxyHandler({"http": proxy, "https": proxy}))
        if urlsplit(url).scheme == "https":
            context = ssl.create_default_context()
            if pem := self._options.get("root_certificate"):
                context.load_verify_locations(cadata=pem if isinstance(pem, str) else pem.decode())
            if self._options.get("allow_invalid_certificates") is True:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            handlers.append(urllib.request.HTTPSHandler(context=context))
        return urllib.request.build_opener(*handlers)
