"""The time and the peak memory of `dminimax predict`, as a table grows."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

_COMMAND = [sys.executable, "-m", "dminimax"]
_BLOCK = 50_000


def _write_table(path: Path, rows: int) -> None:
    """Twenty columns of numbers and two of words."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(_BLOCK, 20)).round(4)).add_prefix("value")
    frame[["ward", "town"]] = rng.choice(list("abcdefgh"), (_BLOCK, 2))
    frame["label"] = np.where(frame.value0 > 0, "yes", "no")
    path.write_text(frame[:0].to_csv(index=False))
    block = frame.to_csv(index=False, header=False)
    with path.open("a") as file:
        for _ in range(rows // _BLOCK):
            file.write(block)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _write_table(table := Path(folder, "table.csv"), _BLOCK)
        words = ["train", "data=table", f"data.path={table}", "steps=10", f"out={folder}/run"]
        subprocess.run([*_COMMAND, *words], check=True, capture_output=True)
        print("| rows | seconds | peak MB |\n|---|---|---|")
        for rows in (250_000, 1_000_000, 4_000_000):
            _write_table(table, rows)
            words = ["predict", f"{folder}/run", str(table), "--out", f"{folder}/{rows}.csv"]
            started = time.perf_counter()
            child = subprocess.Popen([*_COMMAND, *words], stderr=subprocess.DEVNULL)
            _, status, usage = os.wait4(child.pid, 0)
            if status:
                sys.exit("predict failed")
            print(f"| {rows:,} | {time.perf_counter() - started:.1f} | {usage.ru_maxrss >> 10} |")


if __name__ == "__main__":
    main()
