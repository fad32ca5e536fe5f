"""Says why a request failed, in words of our own.

A client's messages quote the whole URL, and a server's may quote the credentials that it refused.
So none of their text is passed on, and no error of ours is chained to theirs.
"""

import re
from http import HTTPStatus

_STATUS = re.compile(r"status code: (\d{3})")
_CODE = re.compile(r"<Code>([A-Za-z]{1,40})</Code>")
_ADVICE = {
    401: "check the credentials",
    403: "check the credentials, or whether a signed address has expired",
}
_ADDRESS = re.compile(r'\w+://\S+|\b(?:path|query):\s*(?:Some\(\s*)?"[^"]*"')
_METADATA = re.compile(r"169\.254\.169\.254|/latest/api/token|computeMetadata|/metadata/identity")
_NO_CREDENTIALS = (
    "no credentials were found; give them in storage_options or in the environment, or for a "
    "public bucket pass storage_options={'skip_signature': True}"
)
_CAUSES = {
    r"redirect without LOCATION": "the bucket is in another region; give it in storage_options",
    r"BadScheme|URL scheme is not allowed": "a plain http:// connection is not allowed here",
    r"TooManyRedirects": "it is redirected too many times",
    r"(?i)kind: Timeout|TimedOut|timed out": "the server stopped answering, and it timed out",
    r"(?i)certificate": "the server's certificate is not trusted",
    r"(?i)dns error|gaierror|not known": "the host's name is not known",
    r"(?i)connection ?refused": "the connection was refused",
    r"UnexpectedRange|Content-Range": "the server sent another range than the one asked for",
    r"(?i)Content-Length header": "the server does not say how large it is; download it first",
    r"(?i)UnexpectedEof|Interrupted|IncompleteMessage|reset|closed": "the response was cut off",
}


def status_of(error: Exception) -> int | None:
    if isinstance(error, FileNotFoundError):
        return 404
    return int(match[1]) if (match := _STATUS.search(str(error))) else None


def describe_status(status: int, code: str = "") -> str:
    phrase = next((f" {known.phrase}" for known in HTTPStatus if known == status), "")
    advice = f"; {_ADVICE[status]}" if status in _ADVICE else ""
    return f"the server answered {status}{phrase}{f' ({code})' if code else ''}{advice}"


def describe(error: Exception) -> str:
    text = str(error)
    if _METADATA.search(text):
        return _NO_CREDENTIALS
    if status := status_of(error):
        return describe_status(status, match[1] if (match := _CODE.search(text)) else "")
    # A file's name may hold any of the words that are looked for.
    text = _ADDRESS.sub("", text)
    causes = (cause for pattern, cause in _CAUSES.items() if re.search(pattern, text))
    return next(causes, f"the request failed with {type(error).__name__}")
