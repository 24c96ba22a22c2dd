"""The config: its models, its layers, and the files that it is read from."""
