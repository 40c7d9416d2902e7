"""Values, times, labels and windows, read the same way whatever the source."""
