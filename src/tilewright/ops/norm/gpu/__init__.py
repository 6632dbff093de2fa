"""The GPU variants of the norms and of their gradient."""
