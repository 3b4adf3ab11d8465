"""Errors, times, wording and URLs, which every other layer uses."""
