"""The models of other libraries' objects: labelled arrays, sparse matrices and arrays of records."""
