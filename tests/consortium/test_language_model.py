"""A tiny causal model on each site's own text, against transformers' own loss."""

import json
from pathlib import Path

import pytest
import torch
from commands import dminimax
from trained import tiny

import dminimax as dm

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.slow]
TEXTS = ["a tall oak grows ", "old elm old fir a ", "fir grows tall a elm oak old a "]


def trained(out, **problem):
    for node, text in enumerate(TEXTS):
        Path(f"{node}.txt").write_text(text * 50)
    data = {"name": "text", "path": "{node}.txt", "test_path": "{node}.txt", "max_length": 16}
    keys = {"partition": "local", "nodes": 3, "links": "slow", "steps": 40, "eval_every": 0}
    problem = {"name": "language_model", "model": "./base", "lora": 2} | problem
    summary = dm.train(problem, data, out=out, **keys | {"method.lr_x": 0.02})
    return summary, json.loads(Path(out, "sites/table-0.json").read_text())["sites"]


def perplexity(model, tokenizer, text):
    ids = torch.tensor([*tokenizer(text).input_ids, tokenizer.eos_token_id])
    blocks = [block[None] for block in ids.split(16) if len(block) > 1]
    sums = [model(block, labels=block).loss * (block.shape[1] - 1) for block in blocks]
    return (sum(sums) / (len(ids) - len(ids.split(16)))).exp().item()


def test_every_site_gains_and_the_exports_agree():
    import peft
    import transformers

    tiny.language_model("gpt2", pad_token=None)
    summary, sites = trained("run")
    assert all(row["together"] < row["before"] for row in sites)
    assert summary["test_perplexity"] == pytest.approx(sites[-1]["together"], rel=1e-5)
    assert "export it" in dminimax(".", "predict", "run", "0.txt").error()
    for form, kind in (
        ("pretrained", transformers.AutoModelForCausalLM),
        ("peft", peft.AutoPeftModelForCausalLM),
    ):
        dminimax(".", "export", "run", "--format", form, "--out", form).succeeded()
        model, tokenizer = (
            kind.from_pretrained(form).eval(),
            transformers.AutoTokenizer.from_pretrained(form),
        )
        found = [perplexity(model, tokenizer, text * 50) for text in TEXTS]
        assert found == pytest.approx([row["together"] for row in sites[:3]], rel=1e-4)
    scored = json.loads(dminimax(".", "evaluate", "run").succeeded().output.splitlines()[-1])
    assert scored["test_perplexity"] == pytest.approx(summary["test_perplexity"])
    worst, _ = trained("worst", groups="nodes")
    assert worst["worst_group_perplexity"] < max(row["together"] for row in sites)


def test_an_encoder_is_refused():
    tiny.language_model("bert")
    with pytest.raises(dm.DminimaxError, match="sees the tokens ahead"):
        trained("run")
