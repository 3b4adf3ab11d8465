"""SAP CAP (Node.js): the queue table `cds.outbox.Messages`, which holds its schedules and its queued messages."""
