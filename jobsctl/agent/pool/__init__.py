"""What a pool's worker runs to host several jobs."""
