"""The local provider: each node is a process tree on this machine, with a home of its own."""
