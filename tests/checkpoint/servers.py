"""A web server on loopback that serves a folder by ranges, as S3 does, and misbehaves on demand."""

import atexit
import contextlib
import hashlib
import http.server
import json
import os
import re
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from interop import checkpoint

# No client may ask the cloud for credentials, or report on its use.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

KEYS = {"access_key_id": "dummy", "secret_access_key": "dummy", "region": "us-east-1"}
_SENT_AT_ONCE = 1 << 20


class Request(NamedTuple):
    target: str
    headers: dict


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments): ...

    def handle(self):
        with contextlib.suppress(ConnectionError):  # A client may hang up at any time.
            super().handle()

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
        return True

    def do_GET(self):
        server = self.server
        server.requests.append(Request(self.path, {k.lower(): v for k, v in self.headers.items()}))
        self.is_cut = False
        time.sleep(server.latency)
        if not server.interfere(self):
            self.send_file(server.folder / unquote(urlsplit(self.path).path).lstrip("/"))

    do_HEAD = do_GET

    def send_file(self, path):
        server = self.server
        if not path.is_file():
            return self.answer(404)
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            marks = server.marks(status)
            if self.headers.get("If-Match", marks.get("ETag")) != marks.get("ETag"):
                return self.answer(412)
            start, end, code = 0, status.st_size, 200
            if server.has_ranges and "Range" in self.headers:
                first, last = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"]).groups()
                start, end, code = int(first), min(int(last or end) + 1, end), 206
                if start >= end:
                    return self.answer(416)
                marks["Content_Range"] = f"bytes {start}-{end - 1}/{status.st_size}"
            self.answer(code, Content_Length=end - start, **marks)
            if self.is_cut:
                end, self.close_connection = (start + end) // 2, True
            began = time.monotonic()
            for offset in range(start, end if self.command == "GET" else 0, _SENT_AT_ONCE):
                count = min(_SENT_AT_ONCE, end - offset)
                due = began + (offset + count - start) / server.bytes_per_second
                time.sleep(max(0, due - time.monotonic()))
                server.sent.append(count)
                self.connection.sendfile(file, offset, count)
        return None


class Server(http.server.ThreadingHTTPServer):
    """`interfere(handler)` sees each request first, and is true if it has answered."""

    request_queue_size = 256
    latency, bytes_per_second, has_ranges = 0, float("inf"), True

    def __init__(self, folder, host="127.0.0.1"):
        super().__init__((host, 0), Handler)
        self.folder, self.url = Path(folder), f"http://{host}:{self.server_port}"
        self.requests, self.sent = [], []
        self.interfere = lambda handler: False
        self.is_closing = threading.Event()

    def marks(self, status):
        return {
            "ETag": f'"{status.st_mtime_ns:x}-{status.st_ino:x}"',
            "Last_Modified": time.strftime(
                "%a, %d %b %Y %H:%M:%S GMT", time.gmtime(status.st_mtime)
            ),
        }

    def stall(self, handler):
        self.is_closing.wait()
        handler.close_connection = True
        return True

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.is_closing.set()
        self.shutdown()
        self.server_close()


@contextlib.contextmanager
def s3_server():
    """moto's S3, with a bucket called "models". Gives boto3's client, and our storage_options."""
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        client = boto3.client(
            "s3",
            endpoint_url=endpoint,
            aws_access_key_id="dummy",
            aws_secret_access_key="dummy",
            region_name="us-east-1",
        )
        client.create_bucket(Bucket="models")
        yield client, {"endpoint": endpoint, **KEYS}
    finally:
        server.stop()


def upload(client, folder, prefix):
    for path in Path(folder).iterdir():
        client.put_object(Bucket="models", Key=f"{prefix}/{path.name}", Body=path.read_bytes())


class Hub:
    """The hub's protocol, for a Server whose folder has a folder for each commit of a model."""

    def __init__(self, server, model="a/b"):
        self._model = model
        self.refs, self.downloads, self._server = {}, [], server
        server.interfere = self.respond

    def commit(self, *refs):
        """The folder to fill."""
        folder = self._server.folder / f"{len(list(self._server.folder.iterdir())) + 1:040x}"
        folder.mkdir()
        self.refs |= dict.fromkeys([*refs, folder.name], folder)
        return folder

    def respond(self, handler):
        def tag_of(path):
            return hashlib.sha1(path.read_bytes()).hexdigest()

        pattern = rf"(?:/api/models)?/{self._model}(?:/(revision|tree|resolve)/([^/]+)/?(.*))?"
        if not (match := re.fullmatch(pattern, urlsplit(handler.path).path)):
            return handler.answer(404, X_Error_Code="RepoNotFound")
        if (folder := self.refs.get(unquote(match[2] or "main"))) is None:
            return handler.answer(404, X_Error_Code="RevisionNotFound")
        if match[1] == "resolve":
            path = folder / unquote(match[3])
            if handler.command == "GET":
                self.downloads.append(unquote(match[3]))
            marks = {"ETag": f'"{tag_of(path)}"', "X_Repo_Commit": folder.name}
            return handler.answer(200, path.read_bytes(), **marks)
        tree = [
            {
                "type": "file",
                "path": str(p.relative_to(folder)),
                "size": p.stat().st_size,
                "oid": tag_of(p),
            }
            for p in folder.rglob("*")
            if p.is_file()
        ]
        reply = tree if match[1] == "tree" else {"id": self._model, "sha": folder.name}
        return handler.answer(200, json.dumps(reply).encode())


def _until_exit(manager):
    atexit.register(manager.__exit__, None, None, None)
    return manager.__enter__()


def stand_in_for_the_hub(tensors):
    """For the docs' examples. It must come before huggingface_hub is imported."""
    server = _until_exit(Server(_until_exit(tempfile.TemporaryDirectory())))
    os.environ.update(HF_ENDPOINT=server.url, HF_HOME=_until_exit(tempfile.TemporaryDirectory()))
    checkpoint.save(folder := Hub(server, "openai-community/gpt2").commit("main"), tensors)
    return folder


def stand_in_for_s3(folder):
    """Puts the folder at s3://models/gpt2. Gives the endpoint, and a signed address."""
    client, options = _until_exit(s3_server())
    os.environ.update({f"AWS_{name.upper()}": value for name, value in options.items()})
    os.environ["AWS_ENDPOINT_URL"] = options["endpoint"]
    upload(client, folder, "gpt2")
    where = {"Bucket": "models", "Key": "gpt2/model.safetensors"}
    return options["endpoint"], client.generate_presigned_url("get_object", where)
