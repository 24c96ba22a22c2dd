"""The async Python client of the controller's HTTP API. Start at `client.connect`."""
