"""From a source's batches to stored rows and labels."""
