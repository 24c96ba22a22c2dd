"""Jobs' output on the controller's disk."""
