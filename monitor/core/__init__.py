"""Pure maths: losses, attribution, statistics and change points. No I/O, no model library."""
