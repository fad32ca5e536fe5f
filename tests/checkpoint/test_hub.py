"""hf:// addresses, with huggingface_hub and a server on loopback. models.py tries the hub."""

import huggingface_hub
import pytest

from interop import checkpoint, errors
from tests.checkpoint import servers, support
from tests.checkpoint.support import assert_equal, weights, write_safetensors


@pytest.fixture
def hub(server):
    return servers.Hub(server)


@pytest.fixture
def options(server, tmp_path_factory):
    return {"endpoint": server.url, "cache_dir": tmp_path_factory.mktemp("cache"), "token": "dummy"}


@pytest.fixture
def load(options):
    def load(address, keys=None, **more):
        return checkpoint.load(address, keys=keys, storage_options=options | more)

    return load


def test_only_what_is_needed_is_downloaded_and_only_once(hub, load, server):
    places = support.write_shards(folder := hub.commit("main"), arrays := weights())
    support.write_torch(folder / "pytorch_model.bin", weights(1))
    assert_equal(load("hf://a/b", ["mask"]), {"mask": arrays["mask"]})
    assert hub.downloads == ["model.safetensors.index.json", places["mask"]]
    for _ in range(2):
        assert_equal(load("hf://a/b"), arrays)
    assert sorted(hub.downloads[1:]) == sorted(places.values())
    assert {request.headers["authorization"] for request in server.requests} == {"Bearer dummy"}


def test_revisions_folders_and_files(hub, load, options):
    write_safetensors((old := hub.commit("v1", "refs/pr/2")) / "model.safetensors", weights(1))
    (unet := hub.commit("main") / "unet").mkdir()
    write_safetensors(unet / "diffusion_pytorch_model.safetensors", weights(2))
    support.write_torch(unet / "ema [1].pt", weights(3))
    for end, seed in {"@v1": 1, "@refs/pr/2": 1, f"@{old.name}": 1, "/unet": 2}.items():
        assert_equal(load(f"hf://a/b{end}"), weights(seed))
    with checkpoint.open("hf://a/b@main/unet/ema [1].pt", storage_options=options) as opened:
        assert_equal(opened, weights(3))
    for address, why in {
        "hf://a/c": "No such repository",
        "hf://a/b@v9": "No such revision",
        "hf://a/b/vae": "No such file.*hf://a/b/vae",
        "hf://a/b/../c": "No such file",
        "hf://a/b": "No checkpoint",
    }.items():
        with pytest.raises(errors.MissingFileError, match=why):
            load(address)
    with pytest.raises(errors.ArgumentError, match="OWNER/NAME"):
        load("hf://gpt2")


def test_a_push_during_a_load_is_not_mixed_in(hub, load, server):
    support.write_shards(hub.commit("main"), weights(1))
    support.write_shards(pushed := hub.commit(), weights(2))

    def respond_and_push(handler):
        hub.respond(handler)
        hub.refs["main"] = pushed
        return True

    server.interfere = respond_and_push
    assert_equal(load("hf://a/b"), weights(1))
    assert_equal(load("hf://a/b"), weights(2))


def test_offline(hub, load, server, monkeypatch):
    support.write_shards(hub.commit("main"), arrays := weights(), name="weights.safetensors")
    load("hf://a/b", ["mask"])
    server.requests.clear()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert_equal(load("hf://a/b", ["mask"]), {"mask": arrays["mask"]})
    for address in ("hf://a/b", "hf://a/c"):
        with pytest.raises(errors.DownloadError, match="not in the cache, and offline"):
            load(address)
    assert not server.requests


def test_offline_with_files_that_another_library_cached(hub, load, options):
    write_safetensors((folder := hub.commit("main")) / "model.safetensors", weights(1))
    write_safetensors(folder / "model.fp16.safetensors", weights(2))
    huggingface_hub.hf_hub_download("a/b", "model.fp16.safetensors", **options)
    assert_equal(load("hf://a/b/model.fp16.safetensors", local_files_only=True), weights(2))
    with pytest.raises(errors.DownloadError, match="not in the cache"):
        load("hf://a/b", local_files_only=True)
    huggingface_hub.hf_hub_download("a/b", "model.safetensors", **options)
    assert_equal(load("hf://a/b", local_files_only=True), weights(1))


def test_a_bare_name_says_to_add_the_scheme(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    for name, hint in {
        "gpt2": "OWNER/gpt2",
        "a/b-1.5": "a/b-1.5",
        "w.pt": "",
        "runs/1": "",
    }.items():
        with pytest.raises(errors.MissingFileError) as caught:
            checkpoint.load(name)
        assert (f"hf://{hint}" in str(caught.value)) == bool(hint)
