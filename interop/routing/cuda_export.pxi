# Tensors out, by the CUDA Array Interface.


# Consumers test for the attribute, so a tensor that it cannot describe must lack it.
cdef dict cuda_array_interface(Tensor tensor):
    if not tensor.device.has_streams or tensor.dtype.format is None:
        raise AttributeError(f"no __cuda_array_interface__ for {tensor.dtype} on {tensor.device}")
    backend = backend_for(tensor.buffer.device)
    # All pending work joins the one stream that is named, which the buffer then keeps alive.
    stream = backend.stream_handle(None, tensor.buffer.device)
    make_ready(tensor, stream)
    if any([is_for_torch(name) for name in ("as_tensor", "tensor", "asarray")]):
        # It ignores the stream that is named.
        gpu = tensor.device if tensor.device.type == "cuda" else resolve_device("cuda")
        backend.lend(tensor.buffer, borrower_named("torch"), torchs_stream(gpu))
    fields = interface_fields(tensor, <uintptr_t>tensor.data if tensor.layout.size else 0)
    fields["stream"] = stream
    return fields


methods.cuda_array_interface = cuda_array_interface
