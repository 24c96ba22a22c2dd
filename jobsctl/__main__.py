"""The entry point of `python -m jobsctl`."""

from jobsctl.cli import main

main()
