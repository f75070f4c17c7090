"""The report, the charts, and an index's service with its page."""
