"""From a call to a cached plan: the choice of an instance, and the launch."""
