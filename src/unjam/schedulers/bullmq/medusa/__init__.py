"""Medusa v2, on top of BullMQ."""
