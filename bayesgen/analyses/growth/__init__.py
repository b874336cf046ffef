"""The four analyses of children's growth, and the table of visits that they all read."""
