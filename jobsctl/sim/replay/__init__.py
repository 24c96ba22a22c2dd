"""Replays of a spot market's history."""
