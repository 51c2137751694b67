"""Records that could not be read or written: skipped, counted and kept."""
