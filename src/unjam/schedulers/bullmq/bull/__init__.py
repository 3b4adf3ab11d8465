"""Bull 3 and 4: the layout of BullMQ on Redis, without its events, definitions and marker."""
