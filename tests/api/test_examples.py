import runpy

from tests.support import ROOT


def printed_by(name, capsys):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out.splitlines()


def test_one_c_kernel_serves_every_framework(capsys):
    assert printed_by("c_kernel.py", capsys) == [
        *(f"{name} [9.0, 25.0]" for name in ("numpy", "torch", "jax", "pyarrow")),
        "in place [[0.0, 9.0], [0.0, 25.0]]",
    ]


def test_gradients_flow_through_a_jax_function(capsys):
    assert printed_by("jax_in_torch.py", capsys) == ["the gradients through JAX match torch's own"]
