"""Wire formats: the only package that depends on the encoding of a message."""
