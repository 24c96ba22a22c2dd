"""Puts a controller on a virtual machine of its own."""
