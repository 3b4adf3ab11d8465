"""`unjam classify`, which stands in for a published Medusa script."""
