"""Other libraries' models, and the user's own, in the built-in problems."""

import json
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from commands import dminimax, train
from torch import nn
from torch.utils.data import TensorDataset

import dminimax as dm
from dminimax.problems import AUC, Adversarial, Robust

pytestmark = pytest.mark.usefixtures("in_tmp_path")
WORDS = TensorDataset(torch.arange(240).view(40, 6) % 50, torch.arange(40) % 2)
MINILM, RESNET = "sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"


class Reader(nn.Module):
    def __init__(self, outputs=2):
        super().__init__()
        self.table, self.head = nn.Embedding(50, 4), nn.Linear(4, outputs)

    def forward(self, ids):
        return self.head(self.table(ids).mean(1))


def test_for_tokens_the_perturbation_is_on_the_embeddings():
    (ids, labels), reader = WORDS.tensors, Reader()
    robust = Robust(shape=(6,), classes=2, model=reader, eta=0)
    robust.y.data = torch.randn(4)
    logits = reader.head((reader.table(ids) + robust.y).mean(1))
    torch.testing.assert_close(
        robust.loss((ids, labels)), nn.functional.cross_entropy(logits, labels)
    )
    # The model is linear in the embeddings, so the worst case is known.
    loss = Adversarial(shape=(6,), classes=2, model=reader, radius=0.1).loss((ids, labels))
    margins = reader(ids).diff()[:, 0] * (2 * labels - 1)
    reach = 0.1 * reader.head.weight.diff(dim=0).abs().sum()
    torch.testing.assert_close(loss, nn.functional.softplus(reach - margins).mean())
    loss.backward()
    assert reader.table.weight.grad.any()


def test_a_frozen_backbone_is_held_once_and_is_neither_sent_nor_checkpointed():
    tables = set()

    class Watched(Reader):
        def forward(self, ids):
            tables.add((self.table.weight.data_ptr(), self.head.weight.data_ptr()))
            return super().forward(ids)

    problem = {"name": "group_dro", "model": Watched(), "freeze": True}
    summary = dm.train(problem, WORDS, steps=1, graph="one_peer", method="dgda", out="run")
    assert [len(set(addresses)) for addresses in zip(*tables, strict=True)] == [1, 4]
    assert summary["bytes_sent"] == 4 * (10 + 2)
    saved = torch.load(next(Path("run/checkpoints").rglob("*.pt")))
    assert list(saved["state"]["nodes"][0]["problem"]["state"]) == ["inverse_shares"]
    assert "table.weight" in torch.load("run/model.pt")["x"]
    problem["model"] = Watched()
    with pytest.raises(dm.DminimaxError, match=r"frozen parameter x.table.weight is not the one"):
        dm.train(problem, WORDS, steps=2, graph="one_peer", method="dgda", out="run", resume="auto")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": {"_target_": Reader, "outputs": 5}}, r"must give 2 output\(s\) .* \[2, 5\]"),
        ({"model": nn.Linear(7, 2)}, r"cannot take this data's inputs, of shape \(6,\)"),
        ({"model": "owner/name"}, r'pip install "\.\[transformers\]"'),
        ({"model": Reader(), "lora": 2}, r'pip install "\.\[peft\]"'),
        ({"model": Reader(), "width": 3}, "width has no effect"),
        ({"pretrained": True}, "pretrained needs a torchvision, timm or transformers model"),
        ({"lora_targets": "head"}, "lora_targets has no effect without lora"),
    ],
)
def test_a_model_that_cannot_be_used_is_named(monkeypatch, tmp_path, options, message):
    for library in ("transformers", "peft"):
        monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(dm.DminimaxError, match=message):
        dm.train({"name": "robust", **options}, WORDS, batch_size=2, out="run")
    assert not (tmp_path / "run").exists()


def require(name):
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download(name, "model.safetensors")
    except Exception as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


@pytest.mark.slow
def test_a_model_that_cannot_be_downloaded_is_named(tmp_path):
    result = train(tmp_path, "problem.model=nobody/nothing", env={"HF_HUB_OFFLINE": "1"})
    assert "problem.model nobody/nothing cannot be downloaded" in result.error()


@pytest.mark.slow
def test_lora_on_text_exports_to_peft_and_to_transformers(tmp_path):
    require(MINILM)
    import peft
    import transformers

    topics = {"food": ["soup", "bread", "cheese", "apples"], "sky": ["stars", "comets", "moons"]}
    forms = ["I like {}", "{} are here", "tell me about {}", "more {} please", "so many {}"]
    lines = [(form.format(w), topic) for topic in topics for w in topics[topic] for form in forms]
    frame = pd.DataFrame(lines, columns=["text", "label"])
    frame.to_parquet("t.parquet")
    words = ("data=table", "data.path=t.parquet", "data.test_path=t.parquet", "data.text=text")
    words += (f"problem.model={MINILM}", "problem.lora=2", "problem.attack_steps=1", "procs=2")
    words += ("method=adamw", "method.lr_x=0.003", "steps=15", "batch_size=4", "out=run")
    assert "[HYDRA]" not in train(tmp_path, *words).succeeded().output
    assert json.loads(Path("run/summary.json").read_text())["test_accuracy"] > 0.9
    for form in ("peft", "pretrained"):
        dminimax(tmp_path, "export", "run", "--format", form).succeeded()
    problem = Robust(shape=(128,), classes=2, model=MINILM, lora=2).eval()
    problem.x.load_state_dict(torch.load("run/model.pt")["x"], strict=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained("run/peft")
    tokens = tokenizer(list(frame.text), padding=True, return_tensors="pt")
    adapted = peft.AutoPeftModelForSequenceClassification.from_pretrained("run/peft", num_labels=2)
    merged = transformers.AutoModelForSequenceClassification.from_pretrained("run/pretrained")
    expected = problem.predict(tokens)
    torch.testing.assert_close(adapted(**tokens).logits, expected)
    torch.testing.assert_close(merged(**tokens).logits, expected, rtol=0, atol=1e-4)
    assert merged.config.id2label == {0: "food", 1: "sky"}


@pytest.mark.slow
def test_a_timm_model_under_auc_exports_to_timm(tmp_path):
    require(RESNET)
    import timm

    problem = {"name": "auc", "model": RESNET, "image_size": 32, "lora": 2}
    dm.train(problem, "digits", nodes=2, steps=2, gradient_samples=0, method="adamw", out="run")
    dminimax(tmp_path, "export", "run", "--format", "pretrained").succeeded()
    exported = timm.create_model("local-dir:run/pretrained", pretrained=True).eval()
    ours = AUC(shape=(1, 8, 8), class_counts=[1] * 10, model=RESNET, lora=2).eval()
    ours.x.load_state_dict(torch.load("run/model.pt")["x"], strict=False)
    images = torch.rand(2, 3, 224, 224)
    mean, deviation = (
        torch.tensor(exported.pretrained_cfg[k])[:, None, None] for k in ("mean", "std")
    )
    factor, offset = json.loads(Path("run/pretrained/encoding.json").read_text())["output"]
    expected = factor * ours.predict(images) + offset
    torch.testing.assert_close(exported((images - mean) / deviation), expected, rtol=0, atol=1e-4)
