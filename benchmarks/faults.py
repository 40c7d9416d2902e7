"""Detection on a real table: faults planted in New York's flights of 2013, with and without labels.

The truth is the same rows, never broken. Run it before and after a change to the detector.
"""

import numpy as np
import pandas as pd
import xgboost
from sklearn.metrics import log_loss

from benchmarks.common import START
from monitor import analyze
from monitor.onboarding.demo import FEATURES, WEATHER, load_flights

INPUTS = [*FEATURES, *WEATHER]
REFERENCE_DAYS, ONSET, DAYS, PER_DAY = 30, 25, 45, 600
HARMFUL, COST_FACTOR = 0.01, 1.5


def _shuffled(column):
    return column.sample(frac=1, random_state=0).set_axis(column.index)


def _swapped(column):
    first, second = column.value_counts().index[[0, 2]]
    return column.mask(column == first, second).mask(column == second, first)


FAULTS = [
    ("carrier", "swapped", _swapped),
    ("origin", "swapped", _swapped),
    ("dest", "scrambled", _shuffled),
    ("hour", "scrambled", _shuffled),
    ("humid", "scrambled", _shuffled),
    ("hour", "constant", lambda column: column * 0),
    ("carrier", "missing", lambda column: column.where(column.index % 2 == 0)),
    ("humid", "rescaled", lambda column: column / 100),
    ("temp", "rescaled", lambda column: (column - 32) / 1.8),
    ("distance", "rescaled", lambda column: column * 1.609),
]


def deployment(order):
    """A model, and its later rows: dealt at random, by whole days, or as they came."""
    flights, rng = load_flights(), np.random.default_rng(0)
    day = flights["timestamp"].dt.day_of_year.to_numpy() - 1
    day = {"rows": rng.permutation(day), "days": rng.permutation(365)[day], "natural": day}[order]
    rows = flights.rename(columns={"late": "label"}).assign(day=day - 180 - REFERENCE_DAYS)
    train = rows[rows["day"] < -REFERENCE_DAYS].sample(60_000, random_state=0)
    model = xgboost.XGBClassifier(n_estimators=100, max_depth=5, learning_rate=0.1, enable_categorical=True)
    rows = rows[rows["day"].between(-REFERENCE_DAYS, DAYS - 1)].sample(frac=1, random_state=0)
    rows = rows.groupby("day").head(PER_DAY)
    clock = rows["timestamp"].dt.hour / 24 if order != "rows" else rng.random(len(rows))
    rows = rows.assign(timestamp=START + pd.to_timedelta(rows["day"] + clock, "D")).sort_values("timestamp")
    return model.fit(train[INPUTS], train["label"]), rows.reset_index(drop=True)


def alarms(model, rows, labels):
    live = rows[rows["day"] >= 0].drop(columns=[] if labels else "label")
    found = analyze(model, rows[rows["day"] < 0], live, background_rows=100).incidents
    return [incident for incident in found if incident["severity"] != "info"]


def trial(model, rows, labels, column, kind, change):
    """None for a fault that does little harm."""
    hit = rows["day"] >= ONSET
    broken = rows.copy()
    broken[column] = rows[column].astype(change(rows[column]).dtype).mask(hit, change(rows[column]))
    sound, served = (
        log_loss(rows["label"][hit], model.predict_proba(r[INPUTS][hit])) for r in (rows, broken)
    )
    if served < (1 + HARMFUL) * sound:
        return None
    since = [i for i in alarms(model, broken, labels) if (pd.Timestamp(i["detected"]) - START).days > ONSET]
    score = {"told twice": len(since) > 1, "named": False}
    for incident in (one for one in since[::-1] if one["cause"] == "input"):
        if (culprit := incident["culprits"][0])["feature"] == column:
            score["named"], score["diagnosed"] = True, (culprit["diagnosis"] or {}).get("kind") == kind
            score["priced"] = 1 / COST_FACTOR < culprit["loss_change"] / (served - sound) < COST_FACTOR
            score["delay"] = (pd.Timestamp(incident["detected"]) - START).days - ONSET
    return score


def planted():
    for order in ("rows", "days", "natural"):
        model, rows = deployment(order)
        for labels in (True, False):
            scores = pd.DataFrame(filter(None, (trial(model, rows, labels, *fault) for fault in FAULTS)))
            counts = ", ".join(
                f"{scores[key].sum():.0f} {key}" for key in ("named", "diagnosed", "priced", "told twice")
            )
            yield (
                f"order: {order}; {'with' if labels else 'no'} labels",
                f"of {len(scores)} harmful faults, {counts}; median delay {scores['delay'].median():g}; "
                f"{len(alarms(model, rows, labels))} alarms with no fault",
            )


CASES = [planted]
