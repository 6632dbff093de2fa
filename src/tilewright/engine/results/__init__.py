"""Read saved results, compare them and turn them into a page."""
