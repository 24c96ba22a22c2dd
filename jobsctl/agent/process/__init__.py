"""A job's processes: starting, finding, signalling and ending them."""
