"""Checkpoints in files that the caller has opened."""

import gzip
import io
import os
import tempfile
import zipfile

import fsspec
import pytest

from interop import checkpoint, errors
from tests.checkpoint import support
from tests.checkpoint.support import assert_equal

ARRAYS = support.weights()


class Trickle:
    """It has no readinto, and gives less than it is asked for."""

    def __init__(self, data):
        self._file = io.BytesIO(data)
        self.seek, self.tell = self._file.seek, self._file.tell

    def read(self, size):
        return self._file.read(min(size, 100))


@pytest.mark.parametrize("write", support.WRITERS.values(), ids=support.WRITERS)
def test_every_format_from_every_kind_of_file(write, tmp_path, any_pieces):
    write(path := tmp_path / "w", ARRAYS)
    (unwound := io.BytesIO()).write(data := path.read_bytes())
    with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("w", data)
    with (
        path.open("rb") as buffered,
        path.open("rb", buffering=0) as raw,
        tempfile.SpooledTemporaryFile() as spooled,
        fsspec.open(path) as local,
        fsspec.open(f"zip://w::{tmp_path}/all.zip") as zipped,
        gzip.open(io.BytesIO(gzip.compress(data))) as unpacked,
    ):
        spooled.write(data)
        for file in (unwound, buffered, raw, spooled, local, zipped, unpacked, Trickle(data)):
            assert_equal(checkpoint.load(file, "torch"), ARRAYS)
            with checkpoint.open(file) as opened:
                assert_equal(opened, ARRAYS)
            assert not getattr(file, "closed", False)


def test_bad_file_objects_are_named(tmp_path):
    support.write_shards(tmp_path, ARRAYS)
    (closed := io.BytesIO()).close()
    reading, writing = os.pipe()
    index = tmp_path / "model.safetensors.index.json"
    with (
        os.fdopen(reading, "rb") as pipe,
        os.fdopen(writing, "wb") as output,
        index.open("rb") as listing,
    ):
        for file, why in [
            (io.StringIO(), "mode 'rb'"),
            (closed, "has been closed"),
            (pipe, "cannot seek"),
            (output, "cannot be read"),
            (listing, "an index of other files"),
            (io.BytesIO(), "<BytesIO>: it is empty"),
            (fsspec.open(index), "with block"),
        ]:
            with pytest.raises(errors.InteropError, match=why):
                checkpoint.load(file)


def test_a_file_that_changes_or_closes_is_an_error(tmp_path):
    support.write_safetensors(path := tmp_path / "w.safetensors", ARRAYS)
    with path.open("rb") as file:
        opened = checkpoint.open(file)
        os.utime(path, (5, 5))
        with pytest.raises(errors.FormatError, match="changed while it was in use"):
            opened["embed"]
    with pytest.raises(errors.ArgumentError, match="was closed"):
        opened["embed"]
