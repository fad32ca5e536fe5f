"""Object stores and URLs, on servers that the tests start on loopback."""

import itertools
import os
import pathlib
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback

import numpy as np
import pytest

import interop
from interop import checkpoint, errors
from interop.__main__ import main
from interop.checkpoint import fetching, reading
from interop.checkpoint.remote import objects, stores
from tests.checkpoint import servers, support
from tests.checkpoint.support import assert_equal, random_array, write_safetensors
from tests.support import ROOT, run_script

LARGE = {name: random_array((300, 500), seed=seed) for seed, name in enumerate("abcd")}
QUICK = {"retries": 2}


@pytest.fixture
def url(server, tmp_path):
    write_safetensors(tmp_path / "w.safetensors", LARGE)
    return f"{server.url}/w.safetensors"


@pytest.fixture
def small_requests(monkeypatch, small_pieces):
    for module in (fetching, reading):
        monkeypatch.setattr(module, "REQUEST_BYTES", 300)
    monkeypatch.setattr(fetching, "_BYTES_AHEAD", 1000)
    monkeypatch.setattr(objects, "FIRST_BYTES", 100)


def after(count, action):
    """Lets this many requests through, and then acts on each."""
    numbers = itertools.count()
    return lambda handler: next(numbers) >= count and action(handler)


def told(error):
    """All that a log could show of it."""
    return "".join(traceback.format_exception(error)).replace(__file__, "") + repr(vars(error))


@pytest.mark.parametrize("write", support.WRITERS.values(), ids=support.WRITERS)
def test_every_format_in_small_requests(write, server, tmp_path, small_requests):
    write(tmp_path / "a b+é", arrays := support.weights())
    url = f"{server.url}/a%20b%2Bé"
    assert_equal(checkpoint.load(url, "numpy"), arrays)
    halved = checkpoint.load(url, "torch", dtype="float16", keys=["embed"])
    assert_equal(halved, {"embed": arrays["embed"].astype("f2")})
    with checkpoint.open(url) as opened:
        assert_equal(opened, arrays)
        interop.copy(model := {name: np.zeros_like(a) for name, a in arrays.items()}, opened)
    assert_equal(model, arrays)
    with checkpoint.open(url) as opened, (tmp_path / "a b+é").open("rb") as file:
        for source in (url, opened, file):
            assert_equal(checkpoint.restore(support.weights(1), source), arrays)


def test_s3_files_folders_and_signed_addresses(s3, tmp_path, monkeypatch, capsys):
    client, options = s3
    state = {"model": LARGE, "step": 3}
    checkpoint.save(tmp_path / "run", state, max_shard_bytes=10**6)
    servers.upload(client, tmp_path / "run", "run 1/last")
    for name in ("run 1/last", "run 1/last/", "run 1/last/model.safetensors"):
        loaded = checkpoint.load(f"s3://models/{name}", "torch", storage_options=options)
        assert_equal(loaded["model"], LARGE)
        assert loaded["step"] == 3
    support.write_torch(tmp_path / "w.pt", LARGE)
    client.put_object(Bucket="models", Key="only/w#1.pt", Body=(tmp_path / "w.pt").read_bytes())
    temporary = options | {"session_token": "dummy"}
    assert_equal(checkpoint.open("s3://models/only", storage_options=temporary), LARGE)
    template = {"model": {"b": np.zeros_like(LARGE["b"], "f8")}, "step": 0}
    restored = checkpoint.restore(
        template, "s3://models/run 1/last", strict=False, storage_options=options
    )
    assert_equal(restored["model"], {"b": LARGE["b"].astype("f8")})
    assert restored["step"] == 3
    signed = client.generate_presigned_url("get_object", {"Bucket": "models", "Key": "only/w#1.pt"})
    assert_equal(checkpoint.load(signed), LARGE)
    for name in ("models/nothing", "models/only/w.pt", "no-bucket/w.pt"):
        with pytest.raises(errors.MissingFileError, match=f"s3://{name}"):
            checkpoint.load(f"s3://{name}", storage_options=options)
    for name, value in options.items():
        monkeypatch.setenv(f"AWS_{name.upper()}", value)
    main(["inspect", "s3://models/only"])
    assert "4 tensors, 2.4 MB" in capsys.readouterr().out
    main(["convert", "s3://models/run 1/last", str(tmp_path / "out.safetensors")])
    assert_equal(checkpoint.load(tmp_path / "out.safetensors")["model"], LARGE)


def test_s3_objects_are_of_the_versions_in_the_listing(s3, tmp_path):
    client, options = s3
    support.write_shards(tmp_path, LARGE)
    servers.upload(client, tmp_path, "changing")
    with checkpoint.open("s3://models/changing", storage_options=options) as opened:
        support.write_shards(tmp_path, {name: -array for name, array in LARGE.items()})
        servers.upload(client, tmp_path, "changing")
        with pytest.raises(errors.FormatError, match="changed while it was in use"):
            opened["b"]


def test_google_and_azure_addresses(server, tmp_path):
    (tmp_path / "bucket").mkdir()
    write_safetensors(tmp_path / "bucket" / "w.safetensors", LARGE)
    for scheme, options in {
        "gs": {"base_url": server.url, "skip_signature": True},
        "az": {"endpoint": server.url, "account_name": "dummy", "skip_signature": True},
    }.items():
        loaded = checkpoint.load(f"{scheme}://bucket/w.safetensors", storage_options=options)
        assert_equal(loaded, LARGE)


def test_a_folder_on_a_web_server(server, tmp_path):
    (folder := tmp_path / "model").mkdir()
    places = support.write_shards(folder, LARGE)
    for end in ("", "/", "/model.safetensors.index.json", "/?key=1"):
        assert_equal(checkpoint.load(f"{server.url}/model{end}"), LARGE)
    server.requests.clear()
    assert_equal(checkpoint.load(f"{server.url}/model/", keys=["b"]), {"b": LARGE["b"]})
    assert not any(places["a"] in request.target for request in server.requests)
    (folder / places["c"]).unlink()
    with pytest.raises(errors.MissingFileError, match="names a shard that is missing"):
        checkpoint.load(f"{server.url}/model")
    (tmp_path / "empty.pt").touch()
    with pytest.raises(errors.FormatError, match="it is empty"):
        checkpoint.load(f"{server.url}/empty.pt")


@pytest.mark.parametrize("name", ["safetensors", "torch", "npz", "legacy torch"])
def test_only_the_keys_are_fetched(name, server, tmp_path):
    support.WRITERS[name](tmp_path / "w", LARGE)
    assert_equal(checkpoint.load(f"{server.url}/w", keys=["c"]), {"c": LARGE["c"]})
    assert LARGE["c"].nbytes <= sum(server.sent) < LARGE["c"].nbytes + 110_000


def test_many_requests_are_under_way_at_once(server, tmp_path):
    """Sixteen must meet, first for the members' headers and then for their values."""
    arrays = {str(i): random_array(10_000, seed=i) for i in range(33)}
    support.write_torch(tmp_path / "w.pt", arrays)
    met = {kind: threading.Barrier(16, timeout=20) for kind in ("header", "values")}
    seen = {kind: itertools.count() for kind in met}

    def meet(handler):
        first, last = map(int, handler.headers["Range"][6:].split("-"))
        kind = {30: "header", 40_000: "values"}.get(last + 1 - first)
        if kind and next(seen[kind]) < 16:
            met[kind].wait()

    server.interfere = meet
    wanted = {name: arrays[name] for name in list(arrays)[1::2]}
    assert_equal(checkpoint.load(f"{server.url}/w.pt", keys=list(wanted)), wanted)
    assert all(next(seen[kind]) >= 16 and not met[kind].broken for kind in met)


def test_downloads_do_not_run_far_ahead(server, url, monkeypatch):
    monkeypatch.setattr(fetching, "_BYTES_AHEAD", 100_000)
    monkeypatch.setattr(reading, "REQUEST_BYTES", 50_000)
    monkeypatch.setattr(reading, "BUFFER_BYTES", 50_000)
    leads = []

    def progress(done, total):
        time.sleep(0.005)
        leads.append(sum(server.sent) - done)

    checkpoint.load(url, dtype="float16", progress=progress)
    assert 0 < max(leads) < 400_000


@pytest.mark.parametrize("marks", ["ETag", "weak ETag", "Last_Modified", "deleted"])
def test_an_object_that_changes_is_an_error(marks, server, url, tmp_path):
    path, usual = tmp_path / "w.safetensors", server.marks
    if marks == "weak ETag":
        server.marks = lambda status: {"ETag": "W/" + usual(status)["ETag"]}
    elif marks == "Last_Modified":
        server.marks = lambda status: {marks: usual(status)[marks]}
    assert_equal(checkpoint.load(url), LARGE)
    change = path.unlink if marks == "deleted" else lambda: os.utime(path, (5, 5))
    with checkpoint.open(url) as opened, pytest.raises(errors.FormatError, match="changed while"):
        change()
        opened["d"]
    if marks != "deleted":
        server.interfere = after(1, lambda handler: os.utime(path, (9, 9)))
        with pytest.raises(errors.FormatError, match=f"^{url}: the object changed"):
            checkpoint.load(url)


@pytest.mark.parametrize("has_tag", [True, False])
@pytest.mark.parametrize("fault", ["cut", "503"])
def test_faults_are_retried_a_bounded_number_of_times(fault, has_tag, server, url):
    def fail(handler):
        handler.is_cut = True
        return fault == "503" and handler.answer(503)

    if not has_tag:
        server.marks = lambda status: {"Last_Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
    numbers = itertools.count()
    server.interfere = lambda handler: next(numbers) in (0, 2, 3) and fail(handler)
    assert_equal(checkpoint.load(url), LARGE)
    server.requests.clear()
    server.interfere = after(1, fail)
    with pytest.raises(errors.DownloadError, match="503" if fault == "503" else "cut off"):
        checkpoint.load(url, storage_options=QUICK)
    assert len(server.requests) == 1 + 3


def test_a_change_under_a_cut_response_is_no_mixture(server, url, tmp_path):
    def cut_and_then_change(handler):
        handler.is_cut = len(server.requests) == 2
        if len(server.requests) == 3:
            write_safetensors(tmp_path / "w.safetensors", {k: -v for k, v in LARGE.items()})

    server.interfere = cut_and_then_change
    with pytest.raises(errors.FormatError, match="changed while"):
        checkpoint.load(url)


@pytest.mark.parametrize("fault", ["ignores ranges", "sends no ETag"])
def test_a_simple_server_works_for_what_fits_in_memory(fault, server, url, monkeypatch):
    if fault == "ignores ranges":
        server.has_ranges = False
    else:
        server.marks = lambda status: {}
    assert_equal(checkpoint.load(url), LARGE)
    assert len(server.requests) == 2
    monkeypatch.setattr(stores, "_WHOLE_BYTES", 10**6)
    with pytest.raises(errors.DownloadError, match=f"{fault}.*download it"):
        checkpoint.load(url)


@pytest.mark.parametrize(("query", "count"), [("", 0), ("", 1), ("?key=1", 0)])
def test_a_stalled_server_times_out(query, count, server, url):
    server.interfere = after(count, server.stall)
    with pytest.raises(errors.DownloadError, match="timed out"):
        checkpoint.load(url + query, storage_options={"timeout": 0.3, "retries": 1})


@pytest.mark.parametrize("name", ["certificate", "w?name=TimedOut"])
def test_a_word_in_the_address_is_not_taken_for_the_cause(name):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/{name}.safetensors"
        with pytest.raises(errors.DownloadError, match="the connection was refused"):
            checkpoint.load(url, "numpy", storage_options={"retries": 0})


def test_one_failure_does_not_wait_for_a_stalled_request(server, url, small_requests, monkeypatch):
    monkeypatch.setattr(fetching, "_BYTES_AHEAD", 1)
    with checkpoint.open(url, storage_options={"timeout": 1000}) as opened:
        first = opened._entries["a"].offset

        def fail_one(handler):
            start = int(handler.headers["Range"][6:].partition("-")[0])
            return handler.answer(403) if start >= first + 512 else server.stall(handler)

        server.interfere = fail_one
        with pytest.raises(errors.DownloadError, match="403"):
            opened["a"]


def test_ctrl_c_stops_a_stalled_load_and_python_exits(server, tmp_path):
    write_safetensors(tmp_path / "w.safetensors", {"w": np.ones(10**7, "f4")})
    has_stalled = threading.Event()
    server.interfere = after(1, lambda handler: has_stalled.set() or server.stall(handler))
    script = f"""if True:
        import signal
        from interop import checkpoint
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            checkpoint.load("{server.url}/w.safetensors", storage_options={{"timeout": 1000}})
        except KeyboardInterrupt:
            print("stopped")
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, text=True, **pipes) as child:
        try:
            assert has_stalled.wait(60)
            child.send_signal(signal.SIGINT)
            assert (child.communicate(timeout=60)[0], child.returncode) == ("stopped\n", 0)
        finally:
            child.kill()


def test_a_forked_child_is_refused_and_nothing_is_written(url):
    printed = run_script(f"""
        import os, resource, sys
        from interop import checkpoint, errors
        sys.dont_write_bytecode = True
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        checkpoint.load("{url}")
        if os.fork() == 0:
            try:
                checkpoint.load("{url}")
            except errors.DownloadError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """)
    assert "'spawn'" in printed


@pytest.mark.parametrize("status", [400, 401, 403, 404, 500, "web page", "damaged"])
def test_no_secret_is_in_an_error(status, server):
    secret = "hush" * 2

    def quote_the_request(handler):
        if status in ("web page", "damaged"):
            return handler.answer(200, b"<html>" if status == "web page" else b"abc")
        body = f"<Error><Code>Denied</Code>{handler.path}{handler.headers}</Error>"
        return handler.answer(status, body.encode())

    server.interfere = quote_the_request
    web = server.url.replace("//", f"//me:{secret}@") + f"/w.pt?signature={secret}"
    keys = dict.fromkeys(["access_key_id", "secret_access_key", "session_token"], secret)
    for address, options in [
        (web, {"headers": {"X-Key": secret}}),
        ("s3://bucket/w.pt", {"endpoint": server.url, **keys}),
        ("s3://bucket/folder/", {"endpoint": server.url, **keys}),
        ("s3://bucket/w.pt", {"endpoint": server.url, **keys, "skip_signature": secret}),
        (f"s3://me:{secret}@bucket/w.pt", {"endpoint": server.url, **keys}),
        (f"s3://bucket/w.pt?signature={secret}", {"endpoint": server.url, **keys}),
    ]:
        with pytest.raises(errors.InteropError) as caught:
            checkpoint.load(address, storage_options=options | {"retries": 0})
        assert secret not in told(caught.value)
    with pytest.raises(errors.ArgumentError, match="cannot be written to") as caught:
        checkpoint.save(web, LARGE)
    assert secret not in told(caught.value)


def test_no_secret_follows_a_redirect_to_another_host(server, url, tmp_path):
    with servers.Server(tmp_path) as front:
        leases = itertools.count()
        front.interfere = lambda handler: handler.answer(302, Location=f"{url}?n={next(leases)}")
        assert_equal(checkpoint.load(f"{front.url}/w"), LARGE)
        address = front.url.replace("//", "//me:hush@") + "/w?signature=hush"
        with checkpoint.open(address, storage_options={"headers": {"X-Key": "hush"}}) as opened:
            expired = server.requests[-1].target
            server.interfere = lambda handler: handler.path == expired and handler.answer(403)
            assert_equal(opened, LARGE)
        sent = front.requests[-1].headers
        options = {"endpoint": front.url, "session_token": "hush", **servers.KEYS}
        assert_equal(checkpoint.load("s3://bucket/w", storage_options=options), LARGE)
        assert "hush" in front.requests[-1].target
    assert (sent["x-key"], sent["authorization"]) == ("hush", "Basic bWU6aHVzaA==")
    assert "hush" not in str(server.requests) and "Basic" not in str(server.requests)


@pytest.fixture
def elsewhere(tmp_path):
    with servers.Server(tmp_path, "127.0.0.2") as other:
        yield other


@pytest.mark.parametrize("secret", ["query", "header", "session token"])
def test_no_secret_follows_a_redirect_that_begins_in_mid_load(secret, server, url, elsewhere):
    bucket = {"endpoint": server.url, "session_token": "hush", **servers.KEYS}
    address, options = {
        "query": (f"{url}?signature=hush", {}),
        "header": (url, {"headers": {"X-Key": "hush"}}),
        "session token": ("s3://bucket/w.safetensors", bucket),
    }[secret]
    server.interfere = lambda handler: handler.send_file(server.folder / "w.safetensors") or True
    with checkpoint.open(address, storage_options=options | {"retries": 0}) as opened:
        moved = f"{elsewhere.url}/w.safetensors"
        server.interfere = lambda handler: handler.answer(307, Location=moved)
        assert_equal(opened, LARGE)
    assert "hush" in str(server.requests)
    assert elsewhere.requests and "hush" not in str(elsewhere.requests)


def test_a_redirect_that_would_take_a_secret_along_is_refused(server, elsewhere):
    server.interfere = lambda handler: handler.answer(307, Location=f"{elsewhere.url}/w")
    for address, options in [
        ("s3://bucket/folder/", {"session_token": "hush", **servers.KEYS}),
        ("az://bucket/w", {"account_name": "dummy", "sas_key": "sig=hush"}),
    ]:
        with pytest.raises(errors.DownloadError, match="redirects it to another host") as caught:
            options |= {"endpoint": server.url, "retries": 0}
            checkpoint.load(address, storage_options=options)
        assert "hush" in str(server.requests[-1]) and "hush" not in told(caught.value)
    assert not elsewhere.requests


@pytest.mark.parametrize("given_in", ["options", "environment"])
def test_a_proxy_is_still_used(given_in, server, url, elsewhere, monkeypatch):
    options = {"client_options": {"proxy_url": elsewhere.url}} if given_in == "options" else {}
    if given_in == "environment":
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, elsewhere.url)
    assert_equal(checkpoint.load(f"{url}?key=1", storage_options=options), LARGE)
    assert not server.requests


@pytest.mark.parametrize("status", [400, 403])
def test_an_address_that_expires_under_many_requests(status, server, url, elsewhere, monkeypatch):
    monkeypatch.setattr(fetching, "REQUEST_BYTES", 100_000)
    leases = itertools.count()
    elsewhere.interfere = lambda handler: handler.answer(302, Location=f"{url}?n={next(leases)}")
    with checkpoint.open(f"{elsewhere.url}/w?key=1") as opened:
        expired, elsewhere.latency = server.requests[-1].target, 0.1
        server.interfere = lambda handler: handler.path == expired and handler.answer(status)
        assert_equal({"b": opened["b"]}, {"b": LARGE["b"]})


def test_a_second_try_holds_no_more_in_memory_than_the_first(server, url, monkeypatch):
    monkeypatch.setattr(stores, "_WHOLE_BYTES", 10**6)
    server.has_ranges = False
    server.interfere = lambda handler: len(server.requests) == 2 and handler.answer(403)
    with pytest.raises(errors.DownloadError, match="too large to hold in memory"):
        checkpoint.load(url)


def test_what_cannot_be_done_is_refused_clearly(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in (url, "s3://bucket/w.safetensors", "hf://a/b", pathlib.Path("s3://bucket/w")):
        with pytest.raises(errors.ArgumentError, match=r"cannot be written to"):
            checkpoint.save(path, LARGE)
    for path, options, why in [
        ("ftp://127.0.0.1/w.pt", None, "ftp:// addresses are not supported"),
        (pathlib.Path(url), None, "as a str"),
        (tmp_path, {"region": "a"}, "this is a local path"),
        (url, {"region": "a"}, "has no 'region'"),
        (url, {"headers": {"X-Key": "read from a file\n"}}, "'X-Key' is not one line of text"),
        (url, {"timeout": "1s"}, "number of seconds"),
        ("s3://bucket/w.pt", {"endpoint": url, **servers.KEYS, "anon": True}, "at 'anon'"),
    ]:
        with pytest.raises(errors.ArgumentError, match=why):
            checkpoint.load(path, storage_options=options)
    with pytest.raises(errors.CopyRequiredError, match="not in a local file"):
        checkpoint.load(url, copy=False)
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(errors.MissingFrameworkError, match=r"\[remote\]"):
        checkpoint.load(url)
