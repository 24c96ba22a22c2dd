"""The agent's rules, with no I/O. The real agent and the simulator's node both drive this code.

Nothing here starts a thread, reads a clock or opens a file or a socket. A driver passes in
messages, events and the time, and carries out decisions through two interfaces:
`attempt.Runner` for an attempt's processes, and `checkpointer.Directory` for its checkpoint files.
"""
