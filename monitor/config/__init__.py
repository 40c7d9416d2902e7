"""What monitor.yaml may hold, how it is read, and the plugins that it names."""
