"""The charts and tables that dashboard pages and report sections share."""
