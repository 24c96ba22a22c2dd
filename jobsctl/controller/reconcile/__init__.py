"""The control loop: events change a job's state, and effects follow from that state."""
