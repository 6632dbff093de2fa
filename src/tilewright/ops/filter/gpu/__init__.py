"""The filters on a GPU."""
