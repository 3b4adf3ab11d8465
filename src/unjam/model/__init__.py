"""What schedulers report, what the core makes of it, and how a repair is written down. No I/O."""
