"""What the systems on SQLite, PostgreSQL and SAP HANA share: connections, table lookup, times and guarded edits."""
