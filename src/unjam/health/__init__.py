"""The one judge of health: from any scheduler's facts to a report. It does no I/O and reads no clock."""
