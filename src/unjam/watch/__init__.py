"""Scans in rounds, remembers, alerts and repairs. It knows no scheduler, and its decisions do no I/O."""
