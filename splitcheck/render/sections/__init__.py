"""The sections of a report for people, as blocks."""
