"""`unjam classify`, which replaces a published Medusa script."""
