"""Errors, times, wording, handles and URLs, which every other layer uses."""
