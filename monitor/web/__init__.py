"""HTTP: metrics, the API and the dashboard."""
