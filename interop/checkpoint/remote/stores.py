"""Buckets and web servers, through obstore."""

import asyncio
import base64
import os
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from interop.checkpoint.addresses import Address, Store, join
from interop.checkpoint.crew import wait_for
from interop.checkpoint.paths import DISTRIBUTED_METADATA, USUAL_NAMES
from interop.checkpoint.remote import background, failures, fences, objects
from interop.checkpoint.remote.objects import RemoteFile, Reply, Version
from interop.checkpoint.remote.redirects import Follower, Target
from interop.errors import ArgumentError, DownloadError, MissingFrameworkError

_BUCKETS = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "az": "az"}
_BUCKETS |= {"abfs": "abfs", "abfss": "abfss"}
_REQUESTS_AT_ONCE = 32
_WHOLE_BYTES = 128 << 20  # In all, from a server that cannot be read by ranges.
_TIMEOUT, _RETRIES = 20.0, 5
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT", "AZURE_ENDPOINT")
_TEMPORARY_CREDENTIALS = ("session_token", "token", "credential_provider", "role_arn")
_USUAL = [name for pair in USUAL_NAMES.items() for name in pair]
_LIKELY_NAMES = [*_USUAL, *(f"{name}.index.json" for name in _USUAL), DISTRIBUTED_METADATA]


def address_of(url: str, scheme: str, options: Mapping[str, Any]) -> Address:
    if scheme not in (*_BUCKETS, "http", "https"):
        raise ArgumentError(
            f"{scheme}:// addresses are not supported; those that are start with hf://, s3://, "
            "gs://, az://, http:// or https://. For others, pass the file that fsspec opens"
        )
    try:
        import obstore  # noqa: F401
    except ImportError:
        raise MissingFrameworkError(
            f"{scheme}:// addresses need obstore; run pip install 'tensor-interop[remote]'"
        ) from None
    store = _Bucket(url, scheme, options) if scheme in _BUCKETS else _Website(url, options)
    return Address(store, store.named_key)


def _cause_of(error: Exception) -> tuple[int | None, str]:
    if fences.has_stopped(error):
        return None, fences.REFUSAL
    return failures.status_of(error), failures.describe(error)


class _Remote(Store):
    """What buckets and web servers share: options, requests, and the files seen so far."""

    _bucket: Any

    def __init__(self, path: str, options: Mapping[str, Any]) -> None:
        self.named_key = path.strip("/")
        self._folders = {"", self.named_key} if path.endswith("/") else {""}
        self._options = dict(options)
        self._timeout = self._options.pop("timeout", _TIMEOUT)
        self._retries = self._options.pop("retries", _RETRIES)
        if not isinstance(self._timeout, int | float) or not 0 < self._timeout < 1e6:
            raise ArgumentError("in storage_options, timeout is a positive number of seconds")
        if type(self._retries) is not int or self._retries < 0:
            raise ArgumentError("in storage_options, retries is a whole number, 0 or more")
        self._client_options = {
            "read_timeout": timedelta(seconds=self._timeout),
            "timeout": timedelta(hours=1),  # A slow connection is no stalled one.
            "pool_idle_timeout": timedelta(seconds=5),
            **self._options.pop("client_options", {}),
        }
        backoff = {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=5)}
        self._retry_config = {
            "max_retries": self._retries,
            "retry_timeout": timedelta(seconds=max(60, 3 * self._timeout)),
            "backoff": {**backoff, "base": 2},
            **self._options.pop("retry_config", {}),
        }
        self._files: dict[str, RemoteFile] = {}
        self._listings: dict[str, Sequence[str]] = {}
        self._turns = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._room = _WHOLE_BYTES
        self._follower = Follower(self._client_options, self._timeout, self._retries)
        self._targets: dict[str, Target | None] = {}  # Where each key's redirects end.
        self._web_stores: dict[tuple[str, bool], Any] = {}

    def _made(self, make: Any, url: str, **settings: Any) -> Any:
        try:
            return make(url, retry_config=self._retry_config, **settings)
        except Exception as error:
            # Its message may quote a value, so only the names that it mentions are passed on.
            given = [*self._options, *self._client_options]
            named = [name for name in given if re.search(rf"\b{re.escape(name)}\b", str(error))]
            why = f"{type(error).__name__}{''.join(f', at {name!r}' for name in named[:1])}"
        raise ArgumentError(
            f"{self.label(self.named_key)}: obstore refuses the address, or the settings in "
            f"storage_options or the environment ({why})"
        )

    async def _target(self, key: str) -> Target | None:
        """The URL to ask for a key, or None to ask the bucket."""
        raise NotImplementedError

    async def _followed(self, given: Target, key: str) -> Target:
        return await background.in_thread(lambda: self._follower.follow(given, self.label(key)))

    def _route(self, key: str, target: Target | None) -> tuple[Any, str]:
        """One of obstore's stores, and the key's path in it."""
        from obstore.store import HTTPStore

        if target is None:
            return self._bucket, key
        # The files of a folder share a store, and so its connections, if it spells their names so.
        url, path = target.url, ""
        if match := re.fullmatch(r"([a-z]+://[^?]+)/(\w[\w.-]*)(\?.*)?", url, re.ASCII):
            url, path = match[1] + (match[3] or ""), match[2]
        if (which := (url, bool(target.headers))) not in self._web_stores:
            options = self._client_options | {"default_headers": dict(target.headers)}
            if target.headers or "?" in url:
                options = fences.around([url], options)
            self._web_stores[which] = self._made(HTTPStore, url, client_options=options)
        return self._web_stores[which], path

    async def get(self, key: str, span: tuple[int, int] | None, tag: str | None) -> Reply:
        from obstore import exceptions

        options: Any = ({"range": span} if span else {}) | ({"if_match": tag} if tag else {})
        retries, may_follow, needs_room = self._retries, True, span is None
        async with self._turns:
            while True:
                if key not in self._targets:
                    self._targets[key] = await self._target(key)
                store, path = self._route(key, target := self._targets[key])
                version = None
                try:
                    response = await store.get_async(path, options=options)
                    version = Version.of(response.meta)
                    if needs_room and not self._take_room(version.nbytes):
                        return Reply(status=objects.TOO_LARGE)
                    needs_room = False
                    return Reply(version, await response.bytes_async())
                except exceptions.NotSupportedError:
                    return Reply(status=objects.NO_RANGES)
                except (exceptions.BaseError, OSError, ValueError) as error:
                    status, why = _cause_of(error)
                    if status in (objects.MISSING, objects.CHANGED, objects.PAST_THE_END):
                        return Reply(status=status)
                # A redirect often leads to an address that expires. Google then says 400.
                has_expired = status in (400, 403) and target is not None
                if may_follow and (has_expired or why == fences.REFUSAL):
                    may_follow = False
                    if self._targets.get(key) is target:  # Or another request has renewed it.
                        self._targets.pop(key, None)
                # obstore has retried the request, but resumes a cut body only if it has an ETag.
                elif retries and version is not None and version.tag is None:
                    retries -= 1
                else:
                    break
        refusal = DownloadError(f"{self.label(key)}: {why}")
        refusal.status = status
        raise refusal

    def _take_room(self, nbytes: int) -> bool:
        self._room -= nbytes
        return self._room >= 0

    def open(self, key: str) -> RemoteFile:
        if key not in self._files:
            self._files[key] = RemoteFile(self, Address(self, key))
        return self._files[key]

    def is_file(self, key: str) -> bool:
        return key not in self._folders and self.open(key).exists()

    def prepare(self, keys: Sequence[str]) -> None:
        for key in keys:
            self.open(key).begin()

    def names_in(self, key: str) -> Sequence[str]:
        if key not in self._listings:
            self._listings[key] = self._list(key)
        return self._listings[key]

    def _list(self, key: str) -> Sequence[str]:
        """Without a listing, all that can be done is to ask for the usual names."""
        self.prepare([join(key, name) for name in _LIKELY_NAMES])
        names, refusals = [], []
        for name in _LIKELY_NAMES:
            try:
                names += [name] * self.is_file(join(key, name))
            except DownloadError as refusal:
                if refusal.status != 403:  # What S3 says of a missing key, to one who may not list.
                    raise
                refusals.append(refusal)
        if refusals and not names:
            raise refusals[0]
        return names


class _Bucket(_Remote):
    def __init__(self, url: str, scheme: str, options: Mapping[str, Any]) -> None:
        from obstore.store import from_url

        # A key may have any character in it, so there is no query and nothing is unquoted.
        bucket, _, path = url.partition("://")[2].partition("/")
        if not re.fullmatch(r"[\w.-]+(@[\w.-]+)?" if "abfs" in scheme else r"[\w.-]+", bucket):
            raise ArgumentError(
                f"{scheme}:// must be followed by a bucket's name; give any endpoint and "
                "credentials in storage_options"
            )
        if re.search(r"\?.*=", path):
            raise ArgumentError(
                f"a {scheme}:// address takes no query; give credentials in storage_options, or "
                "pass the signed https:// address"
            )
        super().__init__(path, options)
        self._root = f"{scheme}://{bucket}"
        if self.named_key and not set(self.named_key.split("/")).isdisjoint(("", ".", "..")):
            raise ArgumentError(
                f"{url} has an empty part, or a '.' or '..', between its slashes, which obstore "
                "refuses"
            )
        settings = [*self._options.values(), *map(os.environ.get, _ENDPOINT_VARIABLES)]
        urls = [v for v in settings if isinstance(v, str) and re.match("https?://", v)]
        if any(url.startswith("http://") for url in urls):
            self._client_options.setdefault("allow_http", True)
        has_headers = bool(self._client_options.get("default_headers"))
        endpoints = fences.endpoints_of(_BUCKETS[scheme], self._options, has_headers)
        self._bucket = self._made(
            from_url,
            f"{_BUCKETS[scheme]}://{bucket}",
            client_options=fences.around(endpoints, self._client_options),
            **self._options,
        )
        # Amazon redirects only to itself. Another endpoint may send its readers anywhere.
        self._guards_token = bool(urls) and _BUCKETS[scheme] == "s3" and self._has_session_token()

    def _has_session_token(self) -> bool:
        names = {name.lower().removeprefix("aws_") for name, v in self._options.items() if v}
        names |= {name.lower()[4:] for name in os.environ if name.startswith("AWS_")}
        return "skip_signature" not in names and not names.isdisjoint(_TEMPORARY_CREDENTIALS)

    def label(self, key: str) -> str:
        return f"{self._root}/{key}"

    async def _target(self, key: str) -> Target | None:
        from obstore import exceptions, sign_async

        if not self._guards_token:
            return None
        try:
            signed = await sign_async(self._bucket, "GET", key, timedelta(minutes=10))
        except exceptions.BaseError:
            return None  # There are no credentials, which the request is about to report.
        target = await self._followed(Target(signed, {}), key)
        return None if urlsplit(target.url)[:2] == urlsplit(signed)[:2] else target

    def _list(self, key: str) -> Sequence[str]:
        listing = wait_for(background.start(self._request_listing, key))
        if listing is None:
            return super()._list(key)
        files = {meta["path"]: meta for meta in listing["objects"] if meta["path"] != key}
        for path, meta in files.items():  # So all are of the versions that one moment had.
            self._files.setdefault(path, RemoteFile(self, Address(self, path), Version.of(meta)))
        return [path.rpartition("/")[2] for path in [*files, *listing["common_prefixes"]]]

    async def _request_listing(self, key: str) -> Any:
        from obstore import exceptions

        try:
            return await self._bucket.list_with_delimiter_async(key or None)
        except (exceptions.BaseError, OSError, ValueError) as error:
            status, why = _cause_of(error)
        if status in (403, 404):
            return None
        raise DownloadError(f"{self.label(key)}: {why}")


class _Website(_Remote):
    """A folder's files get the query and the headers that its own address has."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        try:
            parts = urlsplit(url)
            is_valid = bool(parts.hostname) and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise ArgumentError("the address has no valid host and port")
        super().__init__(parts.path, options)
        self._root = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        self._query = f"?{parts.query}" if parts.query else ""
        self._headers = self._client_options.pop("default_headers", {}) | self._options.pop(
            "headers", {}
        )
        for name, value in self._headers.items():
            if not isinstance(value, str | bytes) or not os.fsdecode(value).isprintable():
                raise ArgumentError(f"in storage_options, header {name!r} is not one line of text")
        if parts.username is not None:
            pair = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            self._headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        if self._options:
            raise ArgumentError(
                f"for a URL, storage_options has no {next(iter(self._options))!r}; it takes "
                "headers, timeout, retries, client_options and retry_config"
            )
        self._client_options.setdefault("allow_http", parts.scheme == "http")

    def label(self, key: str) -> str:
        return f"{self._root}/{key}"

    def _url_of(self, key: str) -> str:
        """What the caller wrote is kept as it is, since a signature covers its spelling."""
        given = self.named_key.split("/")
        parts = [
            quote(part, safe="%!$&'()*+,;=:@" if given[place : place + 1] == [part] else "")
            for place, part in enumerate(key.split("/"))
        ]
        return f"{self._root}/{'/'.join(parts)}{self._query}"

    async def _target(self, key: str) -> Target:
        given = Target(self._url_of(key), self._headers)
        return await self._followed(given, key) if self._query or self._headers else given
