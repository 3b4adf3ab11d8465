"""Benchmarks of whole `unjam scan` processes on throwaway servers: `make bench`."""
