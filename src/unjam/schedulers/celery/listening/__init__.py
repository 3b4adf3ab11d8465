"""Hears Celery's task events, heartbeats and results, and asks its workers where that is allowed."""
