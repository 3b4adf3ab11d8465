"""The Cron health board: pages, metrics and JSON over what the watcher last saw. Viewing it never scans."""
