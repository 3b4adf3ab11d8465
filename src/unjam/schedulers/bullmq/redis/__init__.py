"""BullMQ on Redis: reading, listening and repairs."""
