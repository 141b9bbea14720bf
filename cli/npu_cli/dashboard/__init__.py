"""The read-only page of `npusched dashboard`, and the report as a page of its own."""
