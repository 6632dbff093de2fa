"""Under torch.compile: a graph pass that swaps in our pooling where it beats what Inductor would generate."""
