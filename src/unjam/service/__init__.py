"""The one path that every front end calls: scan, plan, apply, undo and run now."""
