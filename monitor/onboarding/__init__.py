"""Getting started: `monitor init`, `check` and `demo`."""
