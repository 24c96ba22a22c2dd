"""The models of the config, and its layers."""
