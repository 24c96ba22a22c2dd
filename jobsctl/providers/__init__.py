"""Providers, which get machines for jobs: the interface in `base`, and a package for each."""
