"""The job state machine, which is pure: no I/O, no clock, no randomness.

`model` is the state, `job.advance` applies an event to it, and `effects.pending` lists what the
controller must do for it. The other modules hold the rules, by subject.
"""
