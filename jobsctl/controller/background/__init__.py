"""Periodic work for the whole installation: spend, webhooks and retention."""
