"""What the tests of sources share: writing files, and figures from scikit-learn to compare with."""

import gzip
import itertools
import os
import threading
import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from sklearn import metrics
from sqlalchemy import select

from monitor.store.packing import unpack_table
from monitor.store.tables import metadata

_CLOCK = itertools.count(int(time.time()) - 500_000)


def touch(path):
    """Later than any file before it, and long enough ago that nothing waits for its writer."""
    os.utime(path, (next(_CLOCK),) * 2)
    return path


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return touch(path)


def compress(path):
    packed = write(path.with_name(f"{path.name}.gz"), gzip.compress(path.read_bytes()))
    path.unlink()
    return packed


def csv(rows, **options):
    return rows.drop(columns="day", errors="ignore").to_csv(index=False, **options)


def figures(project):
    return [(entry["rows"], entry["labelled"], entry["loss"]) for entry in project.history()]


def figures_of(rows):
    """What `figures` should be, for rows that all have a label."""
    losses = [
        (len(day), metrics.log_loss(day["label"], day["score"], labels=[0, 1]))
        for _, day in rows.groupby("day")
    ]
    return [(count, count, pytest.approx(loss, 1e-5)) for count, loss in losses]


def tables_holding(project, text):
    """The names of the store's tables in which a text occurs, even inside compressed rows."""

    def shown(value):
        is_arrow = isinstance(value, bytes) and value.startswith(b"\xff\xff\xff\xff")
        return str(unpack_table(value).to_pydict() if is_arrow else value)

    def search(connection, settings):
        return [
            table.name
            for table in metadata.sorted_tables
            if any(text in shown(value) for row in connection.execute(select(table)) for value in row)
        ]

    return project.query(search)


@contextmanager
def served(folder):
    """The host and port of a web server for its files."""

    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    folder.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()
