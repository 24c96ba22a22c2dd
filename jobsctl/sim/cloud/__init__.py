"""A simulated cloud: its market, machines, bucket and provider."""
