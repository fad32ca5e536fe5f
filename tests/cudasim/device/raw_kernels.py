"""`cupy.RawKernel` for the simulated device, whose kernels must take one struct."""

import re

import cupy
import numpy as np

from tests.cudasim.device import compile_kernel


def raw_kernel(source, name):
    """For a kernel whose parameters are all pointers or `long long`. CuPy still launches it."""
    head = re.search(rf'extern "C" __global__ void {name}\((.*?)\) {{', source)
    parameters = head[1].split(",")
    wrapped = source.replace(
        head[0],
        f"struct Packed {{ {';'.join(parameters)}; }};\n"
        f'extern "C" __global__ void {name}(Packed packed) {{'
        + "".join(f"{each} = packed.{each.split()[-1]};" for each in parameters),
    )
    module = cupy.cuda.Module()
    module.load(compile_kernel(wrapped))
    layout = [(str(i), np.int64) for i in range(len(parameters))]
    return lambda grid, block, arguments: module.get_function(name)(
        grid, block, (np.array(arguments, layout),)
    )
