"""What is measured of a window and of the reference."""
