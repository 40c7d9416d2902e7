"""A monitor while it runs: its plugins, its loaded models and its reference."""
