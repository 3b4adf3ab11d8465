"""Throwaway stores with real stuck jobs, for `unjam demo`."""
