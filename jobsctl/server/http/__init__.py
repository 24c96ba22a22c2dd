"""What all routes share: their table, schemas and responses."""
