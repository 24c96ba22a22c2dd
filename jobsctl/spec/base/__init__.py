"""What all models are built from: sections, field types, units and errors."""
