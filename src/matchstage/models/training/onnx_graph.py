"""Converts a torch module to an ONNX graph, from a torch.fx trace of its forward pass.

Torch's own exporter takes seconds, which is as long as a small fit, and fixes a GRU's length to
the example's. A trace takes milliseconds and keeps every size symbolic.

To support another operation, add a rule to `RULES`. A rule takes the builder and then the
operation's own arguments, and returns the name of its ONNX result.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from onnx import NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor, fx, nn
from torch.nn import functional

OPSET = 18
END_OF_AXIS = np.iinfo(np.int64).max


def to_onnx(module: nn.Module, example: Tensor, free_axes: int) -> bytes:
    """Returns the graph of a CPU module. Its input's first `free_axes` axes can have any size."""
    builder = _Builder(module, example)
    result = builder.name(builder.trace.output_node().args[0])
    shape = [*(f"axis{axis}" for axis in range(free_axes)), *example.shape[free_axes:]]
    given = helper.make_tensor_value_info("input", TensorProto.FLOAT, shape)
    returned = helper.make_tensor_value_info(result, TensorProto.FLOAT, None)
    graph = helper.make_graph(builder.nodes, "network", [given], [returned], builder.constants)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
    return bytes(model.SerializeToString())


class _Tracer(fx.Tracer):
    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        # Tracing intercepts every module in the process, even one that another thread is running.
        if m not in self.root.modules():
            return forward(*args, **kwargs)
        return super().call_module(m, forward, args, kwargs)


class _Builder:
    """Collects ONNX nodes. It converts only the traced nodes that the output depends on."""

    def __init__(self, module: nn.Module, example: Tensor) -> None:
        self._module, self.trace = module, _Tracer().trace(module)
        interpreter = fx.Interpreter(module, garbage_collect_values=False, graph=self.trace)
        interpreter.run(example)
        self.examples: dict[Any, Any] = interpreter.env
        """Each traced node's value for the example. Rules read its type and rank, not its sizes."""
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._names: dict[fx.Node, str] = {}

    def add(self, operation: str, *inputs: Any, **attributes: Any) -> str:
        """Adds one ONNX node, and returns the name of its result."""
        names = [self.name(value) for value in inputs]
        result = f"node{len(self.nodes)}"
        self.nodes.append(helper.make_node(operation, names, [result], **attributes))
        return result

    def name(self, value: Any) -> str:
        """Returns the ONNX name of a traced node or a constant. None is an omitted input."""
        if value is None or isinstance(value, str):
            return value or ""
        if isinstance(value, fx.Node):
            if value not in self._names:
                self._names[value] = self._convert(value)
            return self._names[value]
        array = torch.as_tensor(value).detach().numpy()
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return str(self.constants[-1].name)

    def cast(self, value: Any, dtype: torch.dtype) -> str:
        """Returns the ONNX name of a traced tensor or a number, as this type."""
        if not isinstance(value, fx.Node):
            return self.name(None if value is None else torch.tensor(value, dtype=dtype))
        if self.examples[value].dtype == dtype:
            return self.name(value)
        numpy_type = torch.empty(0, dtype=dtype).numpy().dtype
        return self.add("Cast", value, to=helper.np_dtype_to_tensor_dtype(numpy_type))

    def _convert(self, node: fx.Node) -> str:
        if node.op == "placeholder":
            return "input"
        if node.op == "get_attr":
            return self.name(self.examples[node])
        key: Any = node.target
        arguments: Any = node.args
        if node.op == "call_module":
            layer = self._module.get_submodule(key)
            key, arguments = type(layer), (layer, *arguments)
        if key not in RULES:
            raise _unsupported(getattr(key, "__name__", key))
        return RULES[key](self, *arguments, **node.kwargs)


def _unsupported(what: str) -> NotImplementedError:
    return NotImplementedError(f"There is no ONNX rule for {what}. Add one in {__name__}.")


def _binary(operation: str, graph: _Builder, *operands: Any) -> str:
    """Torch promotes the operands to one type, and ONNX needs that spelt out."""
    dtype = torch.result_type(*(graph.examples.get(operand, operand) for operand in operands))
    return graph.add(operation, *(graph.cast(operand, dtype) for operand in operands))


def _clamp(graph: _Builder, x: fx.Node, min: Any = None, max: Any = None) -> str:
    return graph.add("Clip", x, *(graph.cast(end, graph.examples[x].dtype) for end in (min, max)))


def _index(graph: _Builder, x: fx.Node, index: Any) -> str:
    """Converts x[index], with slices, integers and None."""
    result, axis = graph.name(x), 0
    if isinstance(graph.examples[x], tuple):
        if index:
            raise _unsupported("a layer's second result")
        return result
    for part in index if isinstance(index, tuple) else [index]:
        if isinstance(part, int):
            result = graph.add("Gather", result, part, axis=axis)
            continue
        if part is None:
            result = graph.add("Unsqueeze", result, [axis])
        elif not isinstance(part, slice) or part.step:
            raise _unsupported(f"indexing by {part}")
        elif part != slice(None):
            stop = END_OF_AXIS if part.stop is None else part.stop
            result = graph.add("Slice", result, [part.start or 0], [stop], [axis])
        axis += 1
    return result


def _shape(graph: _Builder, sizes: Any) -> str:
    """Joins fixed and traced sizes into one vector."""
    parts = [[n] if isinstance(n, int) else graph.add("Unsqueeze", n, [0]) for n in sizes]
    return graph.add("Concat", *parts, axis=0)


def _expand(graph: _Builder, x: fx.Node, *sizes: Any) -> str:
    return graph.add("Expand", x, _shape(graph, [1 if size == -1 else size for size in sizes]))


def _transpose(graph: _Builder, x: fx.Node, first: int, second: int) -> str:
    axes = list(range(graph.examples[x].ndim))
    axes[first], axes[second] = axes[second], axes[first]
    return graph.add("Transpose", x, perm=axes)


def _linear(graph: _Builder, layer: nn.Linear, x: fx.Node) -> str:
    if graph.examples[x].ndim == 2:
        return graph.add("Gemm", x, layer.weight, layer.bias, transB=1)
    product = graph.add("MatMul", x, layer.weight.T)
    return product if layer.bias is None else graph.add("Add", product, layer.bias)


def _gru(graph: _Builder, gru: nn.GRU, x: fx.Node) -> str:
    """Converts a batch-first GRU. Torch's gates are in the order r, z, n and ONNX's z, r, n."""
    states = graph.add("Transpose", x, perm=[1, 0, 2])
    for layer in gru.all_weights:
        by_gate = (weight.unflatten(0, (3, -1)) for weight in layer)  # type: ignore[no-untyped-call]
        inputs, recurrent, *biases = (gates[[1, 0, 2]].flatten(0, 1)[None] for gates in by_gate)
        weights = inputs, recurrent, torch.cat(biases, 1)
        states = graph.add(
            "GRU", states, *weights, hidden_size=gru.hidden_size, linear_before_reset=1
        )
        states = graph.add("Squeeze", states, [1])
    return graph.add("Transpose", states, perm=[1, 0, 2])


RULES: dict[Any, Callable[..., str]] = {
    # Layers.
    nn.GRU: _gru,
    nn.Identity: lambda graph, _, x: graph.name(x),
    nn.LayerNorm: lambda graph, norm, x: graph.add(
        "LayerNormalization", x, norm.weight, norm.bias, epsilon=norm.eps
    ),
    nn.Linear: _linear,
    nn.Tanh: lambda graph, _, x: graph.add("Tanh", x),
    # Operators.
    operator.add: partial(_binary, "Add"),
    operator.ge: partial(_binary, "GreaterOrEqual"),
    operator.getitem: _index,
    operator.matmul: partial(_binary, "MatMul"),
    operator.mul: partial(_binary, "Mul"),
    operator.sub: partial(_binary, "Sub"),
    operator.truediv: partial(_binary, "Div"),
    # Functions.
    functional.pad: lambda graph, x, pad, mode, value: graph.add("Pad", x, pad, value, [-1]),
    functional.silu: lambda graph, x, inplace: graph.add("Mul", x, graph.add("Sigmoid", x)),
    functional.softplus: lambda graph, x: graph.add("Softplus", x),
    torch.arange: lambda graph, end, device: graph.add("Range", 0, end, 1),
    torch.cat: lambda graph, parts, axis: graph.add("Concat", *parts, axis=axis),
    # Methods of tensors.
    "clamp": _clamp,
    "expand": _expand,
    "float": lambda graph, x: graph.cast(x, torch.float32),
    "gather": lambda graph, x, axis, at: graph.add("GatherElements", x, at, axis=axis),
    "index_select": lambda graph, x, axis, at: graph.add("Gather", x, at, axis=axis),
    "log": lambda graph, x: graph.add("Log", x),
    "mean": lambda graph, x, axis, keepdim: graph.add("ReduceMean", x, [axis], keepdims=keepdim),
    "reshape": lambda graph, x, *sizes: graph.add("Reshape", x, _shape(graph, sizes)),
    "rsqrt": lambda graph, x: graph.add("Div", 1.0, graph.add("Sqrt", x)),
    "size": lambda graph, x, axis: graph.add("Gather", graph.add("Shape", x), axis),
    "square": lambda graph, x: graph.add("Mul", x, x),
    "transpose": _transpose,
}
