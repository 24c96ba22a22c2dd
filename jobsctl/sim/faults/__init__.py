"""Seeded fault injection, and the checks of jobsctl's promises under it."""
