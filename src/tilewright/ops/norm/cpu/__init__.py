"""The CPU variant of the norms and of their gradient."""
