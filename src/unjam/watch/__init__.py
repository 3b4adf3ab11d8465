"""Scans in rounds, remembers, alerts and repairs. It knows no system, and its decisions do no I/O."""
