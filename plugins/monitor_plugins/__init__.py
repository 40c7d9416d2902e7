"""The built-in plugins. They import only `monitor.contracts` and `monitor.core`."""
