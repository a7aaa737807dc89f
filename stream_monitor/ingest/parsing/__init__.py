"""Convert raw tables and JSON messages to records. Start at `files.parse_files`."""
