"""A job's files, buckets and checkpoints, as the controller manages them."""
