"""Tables and every query. Functions take a connection; callers own the transaction."""
