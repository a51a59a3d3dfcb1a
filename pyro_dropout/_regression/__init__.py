"""Several fits of one table, averaged by their evidence."""
