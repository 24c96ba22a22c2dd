"""A simulated node: the real agent's rules, `jobsctl.agent.core`, driven with a simulated job."""
