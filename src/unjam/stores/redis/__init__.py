"""Talking to Redis or Valkey, in any topology. Nothing here knows a scheduler."""
