"""SQL databases: connections, table lookup, times, guarded edits and migrations."""
