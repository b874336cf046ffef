"""One module for each command: its options, and the body that reads its inputs and calls one model."""
