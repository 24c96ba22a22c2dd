"""Decides where and when a task asks for machines."""
