"""What a call of the client costs the service that makes it."""

import logging
import socket
import tempfile
import time

import numpy as np
import pandas as pd

from monitor_client import Logger

CALLS, FEATURES = 20_000, 30


def calls():
    """While the monitor does not answer, and the client's own thread spools."""
    vector = np.random.default_rng(0).normal(size=FEATURES)
    named = {f"x{at}": value for at, value in enumerate(vector.tolist())}
    frame, ids = pd.DataFrame([named] * 100), np.arange(100)
    cases = {
        "a dictionary": (CALLS, lambda log, at: log.prediction(at, named, 0.5)),
        "a NumPy row": (CALLS, lambda log, at: log.prediction(at, vector, vector[0])),
        "a data frame of 100 rows": (CALLS // 100, lambda log, at: log.prediction(ids, frame, ids)),
        "a label": (CALLS, lambda log, at: log.label(at, 1)),
    }
    logging.getLogger("monitor_client").setLevel(logging.ERROR)
    for name, (count, call) in cases.items():
        with socket.create_server(("127.0.0.1", 0)) as silent, tempfile.TemporaryDirectory() as spool:
            log, seconds = Logger(f"http://127.0.0.1:{silent.getsockname()[1]}", "m", spool=spool), []
            for at in range(count):
                started = time.perf_counter()
                call(log, at)
                seconds.append(time.perf_counter() - started)
            log.close(timeout=0)
            assert not log.dropped
        median, tail, mean = 1e6 * np.array([*np.quantile(seconds, [0.5, 0.99]), np.mean(seconds)])
        yield (
            f"client, {name}",
            f"{median:.1f} µs a call at the median, {tail:.1f} at the 99th percentile, {mean:.1f} on average",
        )


CASES = [calls]
