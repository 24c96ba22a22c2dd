"""Concurrency helpers: background tasks, retries, shared calls and atomic writes."""
