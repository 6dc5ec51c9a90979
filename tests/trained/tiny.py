"""Tiny models with random weights, and seeded raw data for them, all in the working directory."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn

VOCABULARY = ["<pad>", "<unk>", "<end>", "<turn>", "oak", "elm", "fir", "a", "tall", "old", "grows"]
TREES = VOCABULARY[4:7]


class Net(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(7, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, outputs)
        )

    def forward(self, features):
        return self.layers(features)


def labels(task, kinds, rng):
    if task == "regression":
        return 20 + 10.0 * kinds + rng.normal(size=len(kinds))
    return np.array(TREES)[kinds]


def table(name, task, seed, classes=3, shift=0):
    rng = np.random.default_rng(seed)
    kinds = np.arange(60) % classes
    frame = pd.DataFrame({"girth": (kinds + shift + rng.normal(size=60)).round(3)})
    frame["planted"] = (
        pd.Timestamp("2001-03-20") + pd.to_timedelta(rng.integers(900, size=60), "D")
    ).date
    frame["shade"] = [f"{share}%" for share in rng.integers(100, size=60)]
    frame["soil"] = rng.choice(["clay", "loam", "sand"], 60)
    frame["pruned"] = rng.choice(["yes", "no"], 60)
    frame.loc[3, ["girth", "soil"]] = None
    frame.assign(label=labels(task, kinds, rng)).to_csv(name, index=False)


def texts(name, task, seed, classes=3, shift=0):
    rng = np.random.default_rng(seed)
    kinds = np.arange(24) % classes
    lines = [" ".join([*rng.choice(VOCABULARY[7:], rng.integers(9)), TREES[k]]) for k in kinds]
    values = labels(task, kinds + shift * (task == "regression"), rng)
    pd.DataFrame({"text": lines, "label": values}).to_csv(name, index=False)


def pictures(name, _, seed, classes=3, shift=0):
    rng = np.random.default_rng(seed)
    for number in range(12):
        pixels = rng.integers(150, size=(32, 32, 3), dtype=np.uint8)
        pixels[..., number % classes] += 100
        Path(name, TREES[number % classes]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(Path(name, TREES[number % classes], f"{number}.png"))


def language_model(kind, pad_token="<pad>", padding_side="right", **config):
    import tokenizers
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 16, "initializer_range": 0.3, "vocab_size": len(VOCABULARY)}
    config = transformers.AutoConfig.for_model(kind, **sizes | config)
    transformers.AutoModel.from_config(config).save_pretrained("base")
    words = tokenizers.models.WordLevel({w: i for i, w in enumerate(VOCABULARY)}, "<unk>")
    (
        inner := tokenizers.Tokenizer(words)
    ).pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner,
        unk_token="<unk>",
        eos_token="<end>",
        pad_token=pad_token,
        padding_side=padding_side,
        model_input_names=["input_ids", "attention_mask"],
    ).save_pretrained("base")
    return "./base"


def vision_model(processor="ViTImageProcessor", **switches):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(image_size=32, patch_size=8, intermediate_size=16, **sizes)
    transformers.ViTModel(config).save_pretrained("base")
    switches = {"size": {"height": 32, "width": 32}} | switches
    getattr(transformers, processor)(**switches).save_pretrained("base")
    return "./base"
