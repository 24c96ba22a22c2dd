"""Credentials and bucket administration for each kind of object store."""
