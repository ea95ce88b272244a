"""Run one operation at a time, as the dispatch mode meets it."""
