"""Groups of options that several analyses share, each with the functions that read the inputs which it names."""
