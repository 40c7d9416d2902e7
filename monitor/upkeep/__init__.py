"""What people do to a store by hand: forget rows, remove or rename a monitor, and back up."""
