"""BullMQ 6 on PostgreSQL: a job is one row with one state, so one transaction shows a queue as it is."""
