"""Code that several kinds of provider share."""
