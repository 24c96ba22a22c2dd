"""The controller's connections to agents, and the removal of orphaned machines."""
