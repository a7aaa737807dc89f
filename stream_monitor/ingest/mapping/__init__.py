"""The mapping file: its schema, its binding to the columns of a table, and drafts of it."""
