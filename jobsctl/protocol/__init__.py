"""The formats that the controller and the agent share. Standard library only, Python 3.8."""
