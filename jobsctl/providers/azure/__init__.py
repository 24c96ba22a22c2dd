"""Azure's virtual machines."""
