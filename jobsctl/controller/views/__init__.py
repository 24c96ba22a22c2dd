"""Turns the controller's state into what the API returns."""
