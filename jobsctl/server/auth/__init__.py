"""Authentication (checking a request's token) and authorization (what its holder may do)."""
