"""One self-contained HTML page from arrays and tables. The words are in the templates."""
