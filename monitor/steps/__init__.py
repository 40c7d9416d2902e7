"""One poll of one monitor: prepare > ingest > explain > aggregate > evaluate > prune."""
