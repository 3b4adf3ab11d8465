"""Runs a Python job once at a time across processes, and records its runs. `unjam.runlog.guard` is its public name."""
