"""A folder for each scheduler, with its reader, its own rules, its repairs, its kinds and its options."""
