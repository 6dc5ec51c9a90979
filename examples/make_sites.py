"""Writes the tutorial's made-up patients: three sites' CSV files, and one of new patients."""

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
SITES = {"site0": (900, 45), "site1": (500, 60), "site2": (300, 72), "new": (400, 58)}

for name, (count, typical_age) in SITES.items():
    age = rng.normal(typical_age, 9, count).round()
    pressure = rng.normal(100 + age / 2, 12).round()
    smoker = rng.random(count) < 0.25
    ward = rng.choice(["cardiology", "general", "surgery"], count)
    risk = (age - 70) / 8 + (pressure - 130) / 10 + 1.5 * smoker + (ward == "cardiology") - 1.5
    table = {
        "patient": [f"{name}-{number}" for number in range(count)],
        "age": age,
        "pressure": np.where(rng.random(count) < 0.03, np.nan, pressure),
        "smoker": np.where(smoker, "yes", "no"),
        "ward": ward,
        "readmitted": np.where(rng.logistic(size=count) < risk, "yes", "no"),
    }
    pd.DataFrame(table).to_csv(f"{name}.csv", index=False)
