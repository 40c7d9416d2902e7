"""What pages and reports are built from: views, and the charts and tables that they share."""
