"""`monitor test` and `judge`: one batch, or a candidate model, against the reference. Nothing is kept."""
