from interop.routing.framework import Framework

class CudaArrayInterface(Framework):
    def __init__(self) -> None: ...
