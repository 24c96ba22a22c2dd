"""What the controller and the agent both read and write. It needs only Python 3.8 and its library."""
