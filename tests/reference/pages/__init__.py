"""Each module here makes the page of docs/reference that has its name."""
