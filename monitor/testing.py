"""A conformance kit for plugin authors. Each function raises at the first breach."""

import json
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from monitor import contracts
from monitor.analysis import Analysis, analyze
from monitor.config.registry import model_context
from monitor.core.blocks import Chart, checked, to_json
from monitor.core.data.inputs import encode
from monitor.core.data.values import table_of
from monitor.core.errors import NotApplicable, NoVerdict
from monitor.core.history import History
from monitor.core.incidents import Culprit, Incident, advance, revise
from monitor.pipeline.deliver import compose
from monitor.reports.drawing import picture
from monitor.reports.view_loader import Viewer
from monitor.runtime.histories import Histories
from monitor.store import formats, windows

TASKS = ("binary", "multiclass", "regression")
AWKWARD_NAME = '<b>"née" a.b[0]\n@channel'


def example(task: str = "binary", labels: bool = True, **settings: Any) -> Analysis:
    """A monitored model with the features `size`, `weight` and `kind`, and a column `group`.

    It has 24 daily windows, with missing values. From the 16th on, `size` is shuffled.
    """
    rng, count = np.random.default_rng(0), 7000
    size = rng.normal(size=count)
    kind = rng.choice(["a", "b", AWKWARD_NAME], count)
    rows = pd.DataFrame({"size": size, "weight": size + rng.normal(size=count), "kind": pd.Categorical(kind)})
    risk = 2 * size + (kind == "a") + rng.logistic(size=count)
    label = {"binary": risk > 0, "multiclass": np.digitize(risk, [-1, 1]), "regression": risk}[task]
    rows.loc[rng.random(count) < 0.05, "weight"] = np.nan
    fit = HistGradientBoostingRegressor if task == "regression" else HistGradientBoostingClassifier
    model = fit(max_iter=15, max_depth=3, learning_rate=0.3).fit(rows[:2000], label[:2000])
    day = (np.arange(count) - 3400) / 150
    rows = rows.assign(timestamp=pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"), label=label)
    rows["group"] = np.where(rng.random(count) < expit(size), "x", "y")
    rows.loc[day >= 15, "size"] = rng.permutation(size[day >= 15])
    live = rows[3400:] if labels else rows[3400:].drop(columns="label")
    settings.setdefault("background_rows", 50)
    settings.setdefault("segments", ["group"])
    return analyze(model, rows[2000:3400], live, **settings)


def check_settings(plugin: contracts.Plugin) -> None:
    """Its settings are fixed, and refuse unknown keys."""
    config = type(plugin).model_config
    assert config.get("frozen") and config.get("extra") == "forbid", "derive from a contract class"


def check_check(check: contracts.Check, analysis: Analysis | None = None) -> None:
    """On each window of a history, with its incidents so far, it gives the same storable findings twice."""
    check_settings(check)
    viewer = (analysis or example()).viewer
    if isinstance(check, contracts.StatefulCheck):
        return _check_stateful(check, viewer)
    view = viewer.view()
    with viewer.db.read() as connection:
        known = windows.load(connection, view.series.id, stats=True, labelled=check.runs_on == "labels")
    by_clock = check.runs_on == "clock"
    series, series_id = (None, None) if by_clock else (view.series, view.series.id)
    incidents: list[Incident] = []
    for count in range(0 if by_clock else 1, len(known) + 1):
        history = History(series, known[:count], view.windowing, view.status, "it", incidents, ["group"])
        now = view.status.now if by_clock else known[count - 1].end
        try:
            findings = [finding.checked() for finding in check.evaluate(history)]
        except NoVerdict:
            continue
        assert findings == [finding.checked() for finding in check.evaluate(history)], "not repeatable"
        assert len({finding.key for finding in findings}) == len(findings), "two findings share a key"
        for finding in findings:
            assert finding.summary, "a finding needs a summary"
            assert by_clock or finding.onset < now, "onset in the future"
        incidents = advance(incidents, findings, now, monitor=view.monitor, series_id=series_id, check="it")
    return None


def _check_stateful(check: contracts.StatefulCheck, viewer: Viewer) -> None:
    """It goes on from a stored state just as from the one that it holds."""
    job, status = viewer.job, viewer.view().status
    with viewer.db.read() as connection:
        spans = windows.spans(connection, viewer.store.id)
        starts = list(windows.of_monitor(connection, spans))
    end = job.settings.windowing.end_of(starts[-1])
    histories, state, incidents = (
        Histories(viewer.store, job.models, status, spans, starts[0], end),
        check.State(),
        list[Incident](),
    )
    for start, labels in product(starts, (False, True)):
        history = replace(histories.at(start, starts, labels), check="it", incidents=incidents)
        stored: Any = formats.read(check.State, formats.dump(state))
        with suppress(NoVerdict):
            changed = [incident.checked() for incident in check.update(history, state)]
            assert changed == [one.checked() for one in check.update(history, stored)], "not repeatable"
            assert all(one.summary and one.onset < history.now for one in changed), (
                "no summary, or a future onset"
            )
            incidents = revise(incidents, changed, monitor=job.name, check="it")


def check_source(source: contracts.Source, add: Callable[[pd.DataFrame], object]) -> None:
    """`add` writes rows to where the source, which must start empty, reads them."""
    check_settings(source)

    def read(cursor: dict[str, Any], batches: int = 10_000) -> list[int]:
        found: list[int] = []
        for _, batch in zip(
            range(batches), source.read(contracts.Request(dict(cursor), ["id"], batch_rows=7)), strict=False
        ):
            assert not batch.problem, batch.problem
            cursor |= json.loads(json.dumps(batch.cursor))
            found += [] if batch.rows is None else batch.rows["id"].cast(pa.int64()).to_pylist()
        return found

    cursor: dict[str, Any] = {}
    add(pd.DataFrame({"id": range(20), "text": 'é, "x"'}))
    assert sorted(read(cursor, 1) + read(cursor)) == list(range(20)), "rows lost or doubled on resuming"
    assert read(cursor) == [], "a read with nothing new gave rows"
    add(pd.DataFrame({"id": range(20, 30), "text": "y"}))
    assert sorted(read(cursor)) == list(range(20, 30)), "new rows lost, or old ones read again"
    assert sorted(read({})) == list(range(30)), "an empty cursor must read from the start"


def check_model(loader: contracts.ModelLoader, task: contracts.Task, rows: pd.DataFrame) -> None:
    """`rows` holds the model's input columns. Its answers are finite, and independent of the batch."""
    check_settings(loader)
    model = loader.load(model_context(task))
    table = table_of(rows)
    inputs = encode(model.features(table, table.column_names, {}, "rows"), table)
    output = model.output(inputs)
    assert model.task == task, f"it loaded as {model.task}"
    assert output.ndim == 2 and len(output) == len(rows), "output must be (rows, outputs)"
    assert np.isfinite(output).all(), "an output is not finite"
    assert np.allclose(model.output(inputs[1:3]), output[1:3], atol=1e-5), "the batch changes the answer"
    assert loader.revision() == loader.revision(), "the revision must be steady"


def check_notifier(make: Callable[[str], contracts.Notifier]) -> None:
    """`make` gives a notifier for a URL. If it posts there, it must raise when that fails."""
    statuses, bodies = [200], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(statuses[-1])
            self.end_headers()

        def log_message(self, *arguments: Any) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            check_settings(notifier := make(f"http://127.0.0.1:{server.server_port}/"))
            for message in _messages():
                notifier.send(message)
            statuses.append(503)
            try:
                notifier.send(_messages()[0])
            except Exception as error:
                assert not getattr(error, "permanent", False), "a 503 is worth another try"
            else:
                assert not bodies, "a failed send must raise"
        finally:
            server.shutdown()


def check_section(section: contracts.Section, analyses: Sequence[Analysis] | None = None) -> None:
    """For each task, and without labels, it gives blocks that can be drawn, or says why not."""
    check_settings(section)
    for analysis in analyses or [*map(example, TASKS), example(labels=False)]:
        try:
            blocks = section.build(analysis.viewer.view())
        except NotApplicable as reason:
            assert str(reason), "NotApplicable must say why"
            continue
        assert blocks, "it must return blocks"
        json.dumps(to_json(checked(blocks)), allow_nan=False)
        for chart in (block for block in blocks if isinstance(block, Chart)):
            assert picture(chart, "svg"), f'"{chart.title}" cannot be drawn'


def _messages() -> list[contracts.Message]:
    now, url = datetime.now(UTC), "http://127.0.0.1:9464"
    where: dict[str, Any] = {"monitor": "m", "series_id": 1, "check": "c", "detected": now, "last_seen": now}
    incident = Incident(
        "k", "critical", f"{AWKWARD_NAME} broke.", now, [Culprit(AWKWARD_NAME, 0.1)], id=1, **where
    )
    ended = replace(incident, resolved=now, resolution="recovered")
    report = contracts.Attachment("report.html", b"<p>")
    return [
        compose("opened", "1", incident, url, {"feature": incident.feature}),
        compose("resolved", "2", ended, url, {"feature": incident.feature}),
        contracts.Message("test", "3", "Test", "Text", url),
        contracts.Message("report", "4", "Report", "Text", url, attachment=report),
    ]
