"""Small tables with dates, codes and free text, whose true class rates are known."""

import numpy as np
import pandas as pd
from scipy.special import expit

FILLER = [f"{a}{b}" for a in ("ka", "lo", "mi", "nu", "pe", "ro") for b in "bcdfghklmn"]


def drawn(random, logits):
    return (random.random(len(logits)) < expit(logits)).astype(int)


def shops(rows=6000, count=300, spread=1.5, seed=0):
    """Each shop has a risk of its own, the same for every seed."""
    risks, random = np.random.default_rng(99).normal(0, spread, count), np.random.default_rng(seed)
    shop = random.integers(count, size=rows)
    frame = pd.DataFrame({"shop": [f"S{n}" for n in shop], "amount": random.normal(size=rows)})
    return frame, drawn(random, risks[shop] - 1)


def notes(rows=2000, seed=0):
    """ "not paid" is risky; "paid" and "not" alone say nothing, since every note has both."""
    random = np.random.default_rng(seed)
    is_risky, texts = random.random(rows) < 0.3, []
    for risky in is_risky:
        words = random.choice(FILLER, 4).tolist()
        phrase = "NOT paid" if risky else f"paid, {random.choice(FILLER)} not"
        texts.append(" ".join([*words[: 1 + risky], phrase, *words[2:]]) + ".")
    frame = pd.DataFrame({"note": texts, "amount": random.normal(size=rows)})
    return frame, drawn(random, 5 * is_risky - 3)


def events(rows=6000, start="2023-01-01", days=200, zone=None, seed=0):
    """Nights and weekends are risky, by the local clock. So is each day, by luck of its own."""
    random = np.random.default_rng(seed)
    minutes = random.integers(days * 1440, size=rows)
    when = pd.Series(pd.Timestamp(start, tz=zone) + pd.to_timedelta(minutes, unit="min"))
    luck = np.random.default_rng(99).normal(0, 1.5, 40_000)[
        when.dt.year % 100 * 366 + when.dt.dayofyear
    ]
    frame = pd.DataFrame({"when": when, "amount": random.normal(size=rows)})
    usual = 2.0 * (when.dt.hour < 5) + 1.5 * (when.dt.weekday > 4) + frame["amount"] - 2
    return frame, drawn(random, usual.to_numpy() + luck)
