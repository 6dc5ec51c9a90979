"""On the same raw inputs, every path from a run to an answer gives the trainer's own."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.special import expit, softmax
from sklearn import metrics
from trained import tiny

import dminimax as dm
from dminimax.cli.overrides import composed
from dminimax.trained.exporting import export
from dminimax.trained.model import TrainedModel
from dminimax.training.scoring import Scorer

pytestmark = pytest.mark.usefixtures("in_tmp_path")
DECODER = {"pad_token_id": None, "eos_token_id": [2, 3]}
MODELS = {
    "ours": (tiny.table, lambda _: {"model": "mlp", "width": 8}),
    "a user's": (tiny.table, lambda n: {"model": {"_target_": "trained.tiny.Net", "outputs": n}}),
    "our cnn": (tiny.pictures, lambda _: {"width": 4}),
    "encoder": (tiny.texts, lambda _: {"model": tiny.language_model("bert")}),
    "decoder": (tiny.texts, lambda _: {"model": tiny.language_model("llama", **DECODER)}),
    "peft encoder": (tiny.texts, lambda _: {"model": tiny.language_model("bert"), "lora": 2}),
    "peft decoder": (
        tiny.texts,
        lambda _: {"model": tiny.language_model("gpt2", None, "left", **DECODER), "lora": 2},
    ),
    "vit": (tiny.pictures, lambda _: {"model": tiny.vision_model(), "freeze": True}),
    "timm": (tiny.pictures, lambda _: {"model": "timm/test_resnet", "pretrained": False}),
}
CASES = [
    (name, task)
    for name, (data, _) in MODELS.items()
    for task in ("classification", "auc", "regression")
    if (data, task) != (tiny.pictures, "regression")  # a folder has only classes
]
# Tracing takes seconds, so each model and each task has it, but not each pair.
TRACED = [*CASES[:3], CASES[3], CASES[7], CASES[8], CASES[13], CASES[15], CASES[-3], CASES[-1]]


def assert_close(found, expected):
    np.testing.assert_allclose(np.asarray(found, float), expected, rtol=1e-4, atol=1e-4)


class Trial:
    """A short run, and what its trainer made of the test samples, one by one."""

    def __init__(self, name, task, monkeypatch):
        self.task, (self.make, options) = task, MODELS[name]
        self.classes, self.outputs = 2 if task == "auc" else 3, []
        self.problem = options(3 if task == "classification" else 1)
        self.problem |= {"name": "auc"} if task == "auc" else {"name": "robust", "attack_steps": 0}
        self.file = "first/test" if self.make is tiny.pictures else "test.csv"
        self.make(self.file, task, 0, self.classes)
        score = Scorer.score

        def spy(scorer, split):
            with scorer.testing():
                batches = scorer.feed.batches([scorer.pooled[split]], 5)
                outputs = [scorer.problem.predict(scorer.problem.unpack(b)[0]) for b in batches]
            self.outputs.append(torch.cat(outputs).numpy())
            return score(scorer, split)

        monkeypatch.setattr(Scorer, "score", spy)
        self.summary = self.train("first", 1, steps=8)
        raw = self.outputs[-1].astype(float)
        line = TrainedModel("runs/first", None, {}, []).encoding.output
        self.expected = self.answers(raw * line[0] + line[1] if line else raw)

    def train(self, name, seed, **keys):
        if self.make is tiny.pictures:
            self.make(f"{name}/train", self.task, seed, self.classes)
            self.make(f"{name}/test", self.task, 0, self.classes)
            data = {"name": "folder", "path": name}
        else:
            self.make(f"{name}.csv", self.task, seed, self.classes, shift=seed)
            data = {"name": "table", "path": f"{name}.csv", "test_path": self.file}
            data |= {"text": "text", "max_length": 6} if self.make is tiny.texts else {}
            data |= {"task": "regression"} if self.task == "regression" else {}
            if self.task == "classification" and name == "first":
                data["classes"] = tiny.TREES  # which is not their order in the alphabet
        keys |= {"nodes": 2, "batch_size": 6, "gradient_samples": 0, "out": f"runs/{name}"}
        problem = self.problem | keys.pop("problem", {})
        return dm.train(problem, data, method=dm.methods.adamw(0.01, 1e-3), **keys)

    def answers(self, outputs):
        if self.task == "classification":
            return softmax(outputs, 1)
        return outputs if self.task == "regression" else expit(np.c_[-outputs, outputs])

    def export(self, form):
        export(TrainedModel("runs/first", None, composed([]), []), "x", form, form)
        return form

    @property
    def images(self):
        return sorted(Path(self.file).rglob("*.png"))


def values_of(frame):
    return frame.filter(like="probability_") if len(frame.columns) > 1 else frame


@pytest.mark.parametrize(
    ("name", "task"),
    [pytest.param(*case, marks=[pytest.mark.slow] * (case not in CASES[:4])) for case in CASES],
)
def test_predict_a_warm_start_and_the_libraries_agree_with_the_trainer(name, task, monkeypatch):
    trial = Trial(name, task, monkeypatch)
    keys = {"problem.model": trial.problem["model"]} if name == "a user's" else {}
    found = dm.predict("runs/first", trial.file, **keys)
    assert_close(values_of(found), trial.expected)
    if trial.make is tiny.pictures:
        truth, one = [file.parent.name for file in trial.images], trial.images[4]
    else:
        frame = pd.read_csv(trial.file)
        truth, one = frame.pop("label"), frame.iloc[4:5, ::-1]
    assert_close(values_of(dm.predict("runs/first", one, **keys)), trial.expected[4:5])
    if task == "auc":
        assert metrics.roc_auc_score(truth, found.probability_oak) == pytest.approx(
            trial.summary["auc"]
        )
    else:
        measure = metrics.mean_squared_error if task == "regression" else metrics.accuracy_score
        logged = trial.summary["test_mse" if task == "regression" else "test_accuracy"]
        assert measure(truth, found.prediction) == pytest.approx(logged, rel=1e-4)

    before = trial.outputs[-1]
    for number, start in enumerate(["runs/first", Path(trial.export("pt")).absolute()]):
        trial.train(f"warm{number}", 5, steps=0, init_from=start)
        assert_close(trial.outputs[-1], before)
    assert_close(values_of(dm.predict("runs/warm1", trial.file, **keys)), trial.expected)
    if name in ("ours", "a user's", "our cnn"):
        return
    for form in ["pretrained", *["peft"] * ("lora" in trial.problem)]:
        for size in (1, 100):
            assert_close(trial.answers(library_outputs(trial, form, size)), trial.expected)
    if task != "auc":  # whose probabilities are fitted anew
        folder = "timm/local-dir:pretrained" if name == "timm" else "./pretrained"
        trial.train("again", 5, steps=0, problem={"model": folder, "pretrained": True})
        again = dm.predict("runs/again", trial.file)
        assert_close(values_of(again[found.columns]), trial.expected)


def library_outputs(trial, form, size):
    import peft
    import timm
    import transformers

    folder, count = form if Path(form).exists() else trial.export(form), trial.outputs[-1].shape[1]
    if "timm" in trial.problem["model"]:
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        batches = torch.stack([prepare(Image.open(file)) for file in trial.images]).split(size)
        return torch.cat([model(batch) for batch in batches]).detach().numpy()
    if trial.make is tiny.pictures:
        model = transformers.AutoModelForImageClassification.from_pretrained(folder)
        prepare = transformers.AutoImageProcessor.from_pretrained(folder)
        inputs, options = [Image.open(file) for file in trial.images], {}
    else:
        kind = peft.AutoPeftModelForSequenceClassification
        kind = kind if form == "peft" else transformers.AutoModelForSequenceClassification
        model = kind.from_pretrained(folder, num_labels=count)
        prepare = transformers.AutoTokenizer.from_pretrained(folder)
        inputs, options = list(pd.read_csv(trial.file).text), {"padding": True, "truncation": True}
    batches = [inputs[at : at + size] for at in range(0, len(inputs), size)]
    outputs = [model(**prepare(each, return_tensors="pt", **options)).logits for each in batches]
    # A decoder's head has no bias to hold the calibration's offset.
    left = getattr(model.config, "output_offset", 0) if trial.task == "auc" else 0
    return torch.cat(outputs).detach().numpy() + left


@pytest.mark.slow
@pytest.mark.parametrize(("name", "task"), TRACED)
def test_onnxruntime_alone_agrees_with_the_trainer(name, task, monkeypatch):
    import onnxruntime
    import tokenizers

    trial = Trial(name, task, monkeypatch)
    session = onnxruntime.InferenceSession(trial.export("onnx"))
    about = session.get_modelmeta().custom_metadata_map
    if trial.make is tiny.pictures:
        inputs = {"images": np.stack([Image.open(file) for file in trial.images])}
    elif trial.make is tiny.texts:
        lines = list(pd.read_csv(trial.file).text)
        read = tokenizers.Tokenizer.from_str(about["tokenizer"]).encode_batch(lines)
        inputs = {
            "input_ids": [e.ids for e in read],
            "attention_mask": [e.attention_mask for e in read],
        }
    else:
        frame = pd.read_csv(trial.file, parse_dates=["planted"]).fillna({"soil": ""})
        frame["planted"] = (frame.planted - pd.Timestamp(0)).dt.days.astype(float)
        frame["shade"] = frame.shade.str.rstrip("%").astype(float)
        inputs = {column: frame[column].to_numpy() for column in frame.columns[:-1]}
    for rows in (slice(None), slice(4, 5)):
        outputs = session.run(None, {key: np.asarray(each)[rows] for key, each in inputs.items()})
        expected = trial.expected[rows]
        assert_close(outputs[-1].reshape(expected.shape), expected)
        if task != "regression":
            assert list(outputs[0]) == [json.loads(about["classes"])[i] for i in expected.argmax(1)]
