"""Speed as a ratio to a peer in the same run, and detection by simulation."""
