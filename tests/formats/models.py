"""Tiny TFLite models, for the types that no converter makes."""

import flatbuffers
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter


def pass_through(tensor_type, shape, **options):
    return Interpreter(model_content=pass_through_file(tensor_type, shape, **options))


def pass_through_file(tensor_type, shape, *, signature=None, scales=None, zero_points=None, axis=0):
    """A model with no operators, whose one tensor, "x", is its input and its output."""
    tensor = schema.TensorT()
    tensor.name, tensor.type = "x", getattr(schema.TensorType, tensor_type)
    tensor.shape, tensor.shapeSignature = list(shape), signature
    if scales is not None:
        tensor.quantization = schema.QuantizationParametersT()
        tensor.quantization.scale, tensor.quantization.zeroPoint = scales, zero_points
        tensor.quantization.quantizedDimension = axis
    graph = schema.SubGraphT()
    graph.tensors, graph.inputs, graph.outputs, graph.operators = [tensor], [0], [0], []
    model = schema.ModelT()
    model.version, model.subgraphs, model.buffers = 3, [graph], [schema.BufferT()]
    model.operatorCodes = []
    return _packed(model)


def without_open_sizes(content):
    """An interpreter of a model as older converters wrote it, with no size marked as open."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    for tensor in model.subgraphs[0].tensors:
        tensor.shapeSignature = None
    return Interpreter(model_content=_packed(model))


def with_one_name_for_all_tensors(content, name):
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    for tensor in model.subgraphs[0].tensors:
        tensor.name = name
    return Interpreter(model_content=_packed(model))


def _packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
