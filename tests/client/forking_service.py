"""Logs from a process and its forked workers, with the standard library alone. Arguments: URL and spool."""

import multiprocessing
import sys
import time

from monitor_client import Logger

WORKERS, ROWS = 4, 300


def serve(log, worker):
    for row in range(ROWS):
        log.prediction(f"{worker}-{row}", {"debt": row}, 0.5)
        time.sleep(0.001)
    log.label([f"{worker}-0", f"{worker}-1"], [0, 1])


if __name__ == "__main__":
    log = Logger(sys.argv[1], "risk", spool=sys.argv[2])
    log.prediction("before the fork", [1, 2], 0.5)
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=serve, args=(log, number)) for number in range(WORKERS)]
    for process in workers:
        process.start()
    for process in workers:
        process.join()
    log.prediction("at exit", [1, 2], 0.5)
