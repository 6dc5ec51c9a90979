"""A pretrained language model with LoRA on each site's own text, with and without the worst site.

python -m benchmarks.consortium.language english.txt german.txt spanish.txt
"""

import argparse
import json
import tempfile
from pathlib import Path

import yaml

import dminimax as dm
from benchmarks.consortium.common import quiet
from benchmarks.tables import print_table

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("files", nargs="+")
parser.add_argument("--model", default="distilbert/distilgpt2")
parser.add_argument("--keys", default="{steps: 150, batch_size: 4, autocast: true}")
options = parser.parse_args()
columns = {}
for groups in (None, "nodes"):
    with tempfile.TemporaryDirectory() as folder, quiet():
        problem = {"name": "language_model", "model": options.model, "lora": 8, "groups": groups}
        data = {"name": "text", "path": options.files, "max_length": 64}
        keys = {"partition": "local", "links": "slow", "eval_every": 0, "lr_schedule": "linear"}
        dm.train(problem, data, out=f"{folder}/run", **keys | yaml.safe_load(options.keys))
        rows = json.loads(Path(folder, "run/sites/table-0.json").read_text())["sites"]
    columns |= {
        "site": [row["name"] for row in rows],
        "before": [f"{r['before']:.1f}" for r in rows],
    }
    columns[f"groups={groups}"] = [f"{row['together']:.1f}" for row in rows]
print_table([dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)])
