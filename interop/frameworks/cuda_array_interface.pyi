from interop.routing.native import Framework

class CudaArrayInterface(Framework):
    def __init__(self) -> None: ...
