"""Graph files. Python looks at the first lines of each, and Arrow parses the rest."""
