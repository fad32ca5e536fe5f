"""What the package does to, and says of, the process that it is in."""

import re

from tests.support import run_python, run_script

OPTIONAL = ("torch", "jax", "tensorflow", "pyarrow", "onnxruntime", "PIL", "cupy", "cuda", "google")


def test_import_starts_no_thread_no_cuda_and_no_framework():
    run_script(f"""
        import os, sys
        import numpy, ml_dtypes
        threads, modules = os.listdir("/proc/self/task"), set(sys.modules)
        import interop
        interop.convert(numpy.ones(3), "numpy", dtype="int8")
        assert os.listdir("/proc/self/task") == threads
        assert not [name for name in set(sys.modules) - modules if name.startswith({OPTIONAL})]
        assert "libcuda" not in open("/proc/self/maps").read()
    """)


def test_without_the_optional_packages_the_rest_names_what_is_missing():
    printed = run_script(f"""
        import sys
        sys.modules.update(dict.fromkeys({OPTIONAL}))
        import interop
        tensor = interop.asarray([[1, 2], [3, 4]]).T.astype("bfloat16")
        assert tensor.numpy().tolist() == [[1, 3], [2, 4]]
        for action in (lambda: interop.convert(tensor, "torch"), lambda: tensor.to("cuda")):
            try:
                action()
            except interop.InteropError as error:
                print(error)
    """)
    assert re.search(r"torch cannot be imported.*\n.*tensor-interop\[cuda1\d\]", printed)


def test_with_no_gpu_cuda_is_an_error_that_info_repeats(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    reason = run_script("""
        import interop
        try:
            interop.empty(1, "uint8", device="cuda")
        except interop.InteropError as error:
            print(error)
    """)
    info = run_python("-m", "interop", "info")
    assert re.search("driver|device", reason) and f"unavailable: {reason}" in info
    for line in (r"cpu +\w+, \d+ threads", r"instruction set +\w+", r"torch +2\.\d+"):
        assert re.search(line, info)
