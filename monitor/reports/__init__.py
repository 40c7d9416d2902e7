"""Reports: sections built from a view, then rendered as HTML, Markdown or Word."""
