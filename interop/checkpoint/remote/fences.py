"""Keeps obstore from following a redirect to another host, with a request that has a secret.

It has no option for that. But it can be given a proxy for all hosts but some, and here that proxy
is a port of our own which refuses every connection.
"""

import functools
import os
import socket
import urllib.request
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

REFUSAL = (
    "the server redirects it to another host, which would be given its secrets; if you trust "
    "that host, use it as the endpoint or in the address"
)
_PREFIXES = {"s3": "aws_", "az": "azure_", "abfs": "azure_"}
_ENDPOINTS = ("endpoint", "endpoint_url", "endpoint_url_s3")
_SAS_KEYS = ("sas_key", "sas_token")


@functools.cache
def _dead_end() -> str:
    """It stays bound until the process ends, so that nothing else can listen there."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        port = held.getsockname()[1]
        held.detach()
    return f"127.0.0.1:{port}"


def around(urls: Sequence[str], options: Mapping[str, Any]) -> dict[str, Any]:
    """obstore's client options, limited to these URLs' hosts unless a real proxy is in use."""
    hosts = [urlsplit(url).hostname or "" for url in urls]
    if not hosts or not all(hosts) or options.get("proxy_url") or any(map(_has_proxy, urls)):
        return dict(options)
    hosts = [host if host.isascii() else host.encode("idna").decode() for host in hosts]
    return {**options, "proxy_url": f"http://{_dead_end()}", "proxy_excludes": ",".join(hosts)}


def _has_proxy(url: str) -> bool:
    parts = urlsplit(url)
    is_set = not urllib.request.getproxies().keys().isdisjoint((parts.scheme, "all"))
    return is_set and not urllib.request.proxy_bypass(parts.hostname or "")


def has_stopped(error: Exception) -> bool:
    return _dead_end.cache_info().currsize > 0 and f"{_dead_end()}," in str(error)


def endpoints_of(scheme: str, options: Mapping[str, Any], has_headers: bool) -> list[str]:
    """Where to keep a bucket's requests. It is empty if they need no fence, or can have none.

    The clouds' own endpoints redirect only to themselves, and a redirect drops Authorization.
    """
    if (prefix := _PREFIXES.get(scheme)) is None:
        return []
    given = [pair for pair in os.environ.items() if pair[0].startswith(prefix.upper())]
    given += [*(options.get("config") or {}).items(), *options.items()]
    settings = [(k.lower().removeprefix(prefix).removeprefix("storage_"), v) for k, v in given if v]
    names = {name for name, _ in settings}
    has_secret = has_headers or not names.isdisjoint(
        ("session_token", "token", "credential_provider", *_SAS_KEYS)
    )
    # Otherwise obstore asks another host for credentials, through the same client.
    has_keys = "credential_provider" in names or (
        "client_id" not in names
        and not names.isdisjoint(("access_key_id", "account_key", "skip_signature", *_SAS_KEYS))
    )
    if not (has_secret and has_keys) or "use_emulator" in names:
        return []
    return [str(value) for name, value in settings if name in _ENDPOINTS]
