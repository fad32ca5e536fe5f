"""Says what a file or a folder is, where it is not a checkpoint that we read."""

import re
from collections.abc import Iterable

HEAD_BYTES = 4096  # How much of a file `name_file` looks at.

_ONNX = "ONNX, which is not supported; read its weights with onnx.numpy_helper"
_FLAX = "Flax's msgpack, which is not supported; read it with flax.serialization.msgpack_restore"
_ORBAX = "an Orbax checkpoint, which is not supported; restore it with orbax.checkpoint"
_GGUF = "GGUF, which is not supported"
_HDF5 = "HDF5, which is not supported"
_TFLITE = "a TFLite model, which is not supported"
_TENSORFLOW = "TensorFlow's own format, which is not supported; read it with TensorFlow"

_BY_CONTENT = {
    rb"version https://git-lfs": "a Git LFS pointer, not the file; run `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml|head|body|error)": (
        "a web page, not a checkpoint; the download failed, or its address was of a page"
    ),
    rb"GGUF": _GGUF,
    rb"\x89HDF": _HDF5,
    rb"(?s).{4}TFL3": _TFLITE,
    rb"\x1f\x8b": "compressed with gzip; unpack it first",
    rb"(?s)(.{512})*(sys_info|storages)\0.{248}ustar": (
        "in torch's oldest format, a tar file, which is not supported; load it with torch.load "
        "and save it again"
    ),
    rb"(?s).{257}ustar": "a tar file; unpack it first",
    rb"\x80[\2-\5]": "a pickle that torch.save did not write, or is cut off",
    # A ModelProto starts with its IR version, and then the tag of one of its next fields.
    rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]": _ONNX,
    # A map whose first key is text.
    rb"(?s)([\x81-\x8f]|\xde..)([\xa1-\xbf]|\xd9.)[ -~]": _FLAX,
    rb"\x0c\xdb[\x3a\x20]": f"a part of {_ORBAX}",
    rb"\0{1,512}$|\0{512}": "a file that starts with zeros, as an unfinished download does",
    rb"$": "empty",
}
_BY_NAME = {
    r"_CHECKPOINT_METADATA|_METADATA|manifest\.ocdbt": _ORBAX,
    r".*\.onnx": _ONNX,
    r".*\.msgpack": _FLAX,
    r".*\.gguf": _GGUF,
    r".*\.(h5|hdf5)": _HDF5,
    r".*\.keras": "Keras's own format, which is not supported; read it with Keras",
    r".*\.tflite": _TFLITE,
    r"saved_model\.pb|.*\.data-\d+-of-\d+": _TENSORFLOW,
}


def name_file(head: bytes) -> str | None:
    return next((what for pattern, what in _BY_CONTENT.items() if re.match(pattern, head)), None)


def name_folder(names: Iterable[str]) -> str | None:
    """For a folder that has no checkpoint of ours, from the names of what is in it."""
    names = sorted(names)
    for pattern, what in _BY_NAME.items():
        for name in names:
            if re.fullmatch(pattern, name):
                return f"it is {what}" if what is _ORBAX else f"its {name} is {what}"
    return None
