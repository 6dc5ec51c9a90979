"""A model as one ONNX graph, from a table's columns, pixels or tokens to the answers."""

import contextlib
import io
import json
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dminimax.data.cells import MISSING
from dminimax.data.names import as_number
from dminimax.data.standardisation import OTHER, is_one_number
from dminimax.data.tokens import load_tokenizer
from dminimax.encoding import Encoding, Standardisation
from dminimax.errors import DminimaxError, first_line, requiring
from dminimax.problem import Problem
from dminimax.problems.supervised import Supervised
from dminimax.trained.library_folders import example_inputs
from dminimax.trained.model import TrainedModel
from dminimax.trained.prediction import answer_names

with requiring("onnx"):
    import onnx
    import onnxscript  # noqa: F401 (torch's exporter needs it)
    from onnx import helper, numpy_helper

_MOST_BYTES = 2**31 - 2**24  # of one protocol buffer
_DOUBLE, _FLOAT, _STRING = onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT, onnx.TensorProto.STRING


class _Answering(nn.Module):
    def __init__(self, problem: Problem, names: list[str]) -> None:
        super().__init__()
        self.problem, self.names = problem, names

    def forward(self, *inputs: Tensor) -> Tensor:
        named = dict(zip(self.names, inputs, strict=True))
        return self.problem.answer(named if len(named) > 1 else inputs[0])


class _Nodes:
    """Added before or after those that torch has traced."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[Any] = []
        self._prefix = prefix

    def __call__(self, kind: str, *inputs: Any, out: str | None = None, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        out = out or f"{self._prefix}/{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [out], **attributes))
        return out

    def _constant(self, values: Any) -> str:
        return self("Constant", value=numpy_helper.from_array(np.asarray(values)))


def as_onnx(model: TrainedModel) -> tuple[bytes, list[str]]:
    """The file's content, and what the user must know."""
    encoding, before, after = model.encoding, _Nodes("before"), _Nodes("after")
    with model.rebuilt() as problem:
        proto, names = _traced(problem, encoding), answer_names(problem, encoding)
    graph, about = proto.graph, {"encoding": json.dumps(encoding.plain())}
    traced, inputs = graph.input[0].name, list(graph.input)
    if table := encoding.standardisation:
        inputs = _standardise(before, table, traced)
        proto.opset_import.append(helper.make_opsetid("ai.onnx.ml", 2))
    elif encoding.shape and encoding.reads_images:
        inputs = [_read_pixels(before, encoding.shape, traced)]
    elif encoding.text:
        tokenizer = load_tokenizer(str(model.run.config["data"]["tokenizer"]))
        inner = tokenizer.backend_tokenizer
        inner.enable_truncation((encoding.shape or [128])[0], direction=tokenizer.truncation_side)
        inner.enable_padding(pad_id=tokenizer.pad_token_id, pad_token=tokenizer.pad_token)
        about["tokenizer"] = inner.to_str()
    if names:
        chosen = after("ArgMax", "probabilities", axis=1, keepdims=0)
        after("Gather", np.array(names, dtype=object), chosen, out="prediction")
        graph.output.insert(0, helper.make_tensor_value_info("prediction", _STRING, ["rows"]))
        about["classes"] = json.dumps(names)
    nodes = [*before.nodes, *graph.node, *after.nodes]
    for field, values in (("node", nodes), ("input", inputs)):
        graph.ClearField(field)
        getattr(graph, field).extend(values)
    helper.set_model_props(proto, about)
    listed = [", ".join(each.name for each in side) for side in (inputs[:20], graph.output)]
    return proto.SerializeToString(), [f"Inputs: {listed[0]}", f"Outputs: {listed[1]}"]


def _traced(problem: Problem, encoding: Encoding) -> Any:
    problem.float().eval()
    torch.set_default_dtype(torch.float32)
    if sum(each.nbytes for each in problem.parameters()) > _MOST_BYTES:
        raise DminimaxError("the model is over the limit of 2 GiB for ONNX; choose another format")
    if isinstance(problem, Supervised):
        example = example_inputs(problem, encoding)
    elif encoding.text:
        example = {k: torch.ones(2, 4, dtype=torch.int64) for k in ("input_ids", "attention_mask")}
    else:
        example = torch.rand(2, *(encoding.shape or ()))
    is_prepared = encoding.standardisation or encoding.reads_images
    named = example if isinstance(example, dict) else {"/" * bool(is_prepared) + "inputs": example}
    module, rows = _Answering(problem, list(named)), torch.export.Dim("rows", max=2**31)
    axes = {0: rows} | ({1: torch.export.Dim.AUTO} if len(named) > 1 else {})
    with torch.no_grad(), _silence():
        output = "probabilities" if module(*named.values()).ndim == 2 else "prediction"
        try:
            program = torch.onnx.export(
                module,
                tuple(named.values()),
                input_names=list(named),
                output_names=[output],
                dynamic_shapes=((axes,) * len(named),),
                dynamo=True,
            )
        except Exception as error:  # the tracer and the translator raise many kinds
            cause = first_line(error.__cause__ or error)
            raise DminimaxError(f"torch cannot write this model as ONNX: {cause}") from error
    assert program is not None
    return program.model_proto


def _standardise(add: _Nodes, table: Standardisation, out: str) -> list[Any]:
    """An input for each column: numbers with NaN for a gap, or words."""
    inputs, features = [], []
    gaps = [code for code in map(as_number, table.get("missing", [])) if code is not None]
    for name, kind in table["columns"].items():
        if name in ("prediction", "probabilities"):
            raise DminimaxError(f"the column {name!r} has the name of one of the graph's outputs")
        inputs.append(helper.make_tensor_value_info(name, _STRING if kind else _DOUBLE, ["rows"]))
        values = add("Unsqueeze", name, [1])
        if kind:
            words = ["no", "yes"] if is_one_number(kind) else kind
            cases = (str.lower, str.upper, str.title, str.capitalize, str)
            places = {case(word): place for case in cases for place, word in enumerate(words)}
            places |= {f"{w}.0": at for at, w in enumerate(words) if w.lstrip("-").isdigit()}
            if is_one_number(kind):
                others = [("false", "true"), ("0", "1"), ("0.0", "1.0")]
                places |= {c(w): at for c in cases for two in others for at, w in enumerate(two)}
            unknown = places.get(OTHER, -1)
            places = dict.fromkeys([*MISSING, *table.get("missing", [])], -1) | places
            place = add(
                "LabelEncoder",
                values,
                domain="ai.onnx.ml",
                keys_strings=[*places],
                values_int64s=[*places.values()],
                default_int64=unknown,
            )
            wanted = [1] if is_one_number(kind) else np.arange(len(words))
            values = add("Cast", add("Equal", place, wanted), to=_DOUBLE)
            values = add("Where", add("Less", place, 0), np.nan, values)
        for code in () if kind else gaps:
            values = add("Where", add("Equal", values, code), np.nan, values)
        features.append(values if kind != [] else add("Mul", values, np.nan))
    scaled = add("Div", add("Sub", add("Concat", *features, axis=1), table["mean"]), table["scale"])
    add("Cast", add("Where", add("IsNaN", scaled), 0.0, scaled), to=_FLOAT, out=out)
    return inputs


def _read_pixels(add: _Nodes, shape: tuple[int, ...], out: str) -> Any:
    """Bytes as an image library has them, of any size. They are scaled and cropped as files are."""
    pixels = add("Cast", add("Transpose", "images", perm=[0, 3, 1, 2]), to=_FLOAT)
    size = list(shape[1:])
    options: dict[str, Any] = {"mode": "cubic", "cubic_coeff_a": -0.5, "antialias": 1}
    options |= {"exclude_outside": 1, "keep_aspect_ratio_policy": "not_smaller", "axes": [2, 3]}
    pixels = add("CenterCropPad", add("Resize", pixels, "", "", size, **options), size, axes=[2, 3])
    add("Div", add("Clip", pixels, np.float32(0), np.float32(255)), np.float32(255), out=out)
    dimensions: list[str | int] = ["rows", "height", "width", shape[0]]
    return helper.make_tensor_value_info("images", onnx.TensorProto.UINT8, dimensions)


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """The exporter narrates, and warns of what it does not need."""
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)
        try:
            yield
        finally:
            logging.disable(logging.NOTSET)
