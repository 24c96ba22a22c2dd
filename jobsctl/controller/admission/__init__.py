"""Checks a submission, and turns it into jobs."""
