"""Write a template with reductions across its rows as a kernel, in which a team has each row."""
