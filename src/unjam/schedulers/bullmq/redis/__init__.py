"""BullMQ as it lies in Redis."""
