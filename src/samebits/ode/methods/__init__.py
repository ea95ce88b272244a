"""The methods, each of which takes one step and gives its dense output."""
