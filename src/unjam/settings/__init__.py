"""What to look at and how strictly, from the command line, `unjam.toml` and the environment."""
