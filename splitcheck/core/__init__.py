"""Plain values that every other part reads: jobs, policies, reasons and releases."""
