"""What unjam itself remembers: the journal of repairs, and the board's history."""
