"""Other libraries' models are used as their configs say, and keep their meaning when exported."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from commands import dminimax
from PIL import Image
from torch import nn
from trained import tiny

import dminimax as dm
from dminimax.problems import Robust

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.slow]


def tune(model, out="run", problem=(), data=(), **keys):
    problem = {"name": "robust", "model": model, "attack_steps": 0, **dict(problem)}
    data = {"name": "table", "path": "t.csv", "text": "text", **dict(data)}
    keys = {"steps": 4, "nodes": 2, "batch_size": 4, "gradient_samples": 0, "out": out} | keys
    return dm.train(problem, data, method=dm.methods.adamw(0.01, 1e-3), **keys)


@pytest.mark.parametrize(
    ("kind", "pad_token", "config"),
    [
        ("llama", "<pad>", {"pad_token_id": None, "eos_token_id": 2}),
        ("llama", "<pad>", {"pad_token_id": 3}),
        ("llama", None, {"pad_token_id": None, "eos_token_id": [3, 2]}),
        ("xlnet", "<pad>", {"d_model": 16, "n_head": 2, "d_inner": 16}),
    ],
)
def test_padding_changes_no_answer(kind, pad_token, config):
    tiny.texts("t.csv", "classification", 0)
    tune(tiny.language_model(kind, pad_token, **config), steps=0)
    lines = ["oak", "a tall old elm grows"]
    alone = pd.concat([dm.predict("run", [line]) for line in lines])
    np.testing.assert_allclose(dm.predict("run", lines).iloc[:, 1:], alone.iloc[:, 1:], atol=1e-5)


@pytest.mark.parametrize(
    ("processor", "switches"),
    [
        ("ViTImageProcessor", {"image_mean": [0.1, 0.2, 0.3]}),
        ("ViTImageProcessor", {"do_normalize": False}),
        ("ViTImageProcessor", {"do_rescale": False, "do_normalize": False}),
        ("ViTImageProcessor", {"do_resize": False, "size": {"height": 9, "width": 9}}),
        ("BitImageProcessor", {"do_center_crop": False, "crop_size": {"height": 9, "width": 9}}),
        ("MobileViTImageProcessor", {"do_center_crop": False}),
    ],
)
def test_images_are_prepared_as_the_processor_would_before_and_after_an_export(
    tmp_path, processor, switches
):
    import transformers

    tiny.pictures("images", None, 0)
    image, model = Image.open("images/oak/0.png"), tiny.vision_model(processor, **switches)
    dm.train(
        {"name": "auc", "model": model}, {"name": "folder", "path": "images"}, steps=0, out="run"
    )
    dminimax(tmp_path, "export", "run", "--format", "pretrained").succeeded()
    pixels = torch.tensor(np.array(image)).permute(2, 0, 1)[None] / 255
    ours = Robust(shape=(3, 32, 32), classes=3, model=model).network.prepare(pixels)
    for folder in (model, "run/pretrained"):
        theirs = transformers.AutoImageProcessor.from_pretrained(folder)(image, return_tensors="pt")
        torch.testing.assert_close(ours, theirs["pixel_values"].float(), rtol=1e-5, atol=1e-5)


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True)
        self.head = nn.Linear(4, 2)

    def forward(self, rows):
        return self.head(self.block(rows).mean(1))


@pytest.mark.parametrize("targets", [None, "out_proj"])
def test_an_adapter_counts_where_a_layer_reads_its_weight(targets):
    problem = Robust(shape=(3, 4), classes=2, model=Attending(), lora=2, lora_targets=targets)
    for name, parameter in problem.named_parameters():
        parameter.data += "lora_B" in name
    inputs = torch.randn(5, 3, 4)
    in_training = problem.predict(inputs)
    with torch.no_grad():
        torch.testing.assert_close(problem.eval().predict(inputs), in_training)
        torch.testing.assert_close(problem.x.merge_and_unload()(inputs), in_training)
    with pytest.raises(dm.DminimaxError, match=r"names block\.self_attn|MultiheadAttention"):
        Robust(shape=(3, 4), classes=2, model=Attending(), lora=2, lora_targets="self_attn")


def test_a_run_saves_its_adapter_alone_and_notices_another_base(tmp_path):
    tiny.texts("t.csv", "classification", 0)
    model = tiny.language_model("bert", vocab_size=20_000)
    tune(model, problem={"lora": 2}, best="accuracy")
    whole = Path("base/model.safetensors").stat().st_size
    assert max(Path("run", name).stat().st_size for name in ("model.pt", "best.pt")) < whole / 20
    dminimax(tmp_path, "export", "run").succeeded()
    assert Path("run/x.pt").stat().st_size > whole
    tiny.language_model("bert", vocab_size=20_000, initializer_range=0.1)
    with pytest.raises(dm.DminimaxError, match="trained on other pretrained weights"):
        dm.predict("run", ["oak"])


def test_a_trained_head_gives_its_rows_to_the_classes_that_stay(tmp_path):
    tiny.texts("t.csv", "classification", 0)
    tune(tiny.language_model("bert"), data={"classes": tiny.TREES})
    dminimax(tmp_path, "export", "run", "--format", "pretrained").succeeded()
    tiny.texts("t.csv", "classification", 0, classes=2)
    tune("./run/pretrained", "fewer", steps=0)
    first, second = (dm.predict(run, "t.csv") for run in ("run", "fewer"))
    odds = [each.probability_oak / each.probability_elm for each in (first, second)]
    np.testing.assert_allclose(*odds, rtol=1e-4)


@pytest.mark.parametrize("task", ["regression", "auc"])
def test_a_pipeline_gives_the_answer_itself(tmp_path, task):
    import transformers

    tiny.texts("t.csv", task, 0, classes=2)
    problem = {"name": "auc"} if task == "auc" else {"name": "robust"}
    data = {"name": "table", "path": "t.csv", "text": "text"}
    data |= {"task": task} if task == "regression" else {}
    dm.train(problem | {"model": tiny.language_model("bert")}, data, steps=2, nodes=2, out="run")
    dminimax(tmp_path, "export", "run", "--format", "pretrained").succeeded()
    (found,) = transformers.pipeline("text-classification", model="run/pretrained")("a tall oak")
    assert found["score"] == pytest.approx(dm.predict("run", ["a tall oak"]).iloc[0, -1], rel=1e-4)
    assert found["label"] == {"auc": "oak", "regression": "target"}[task]
