"""The analysis `finemap`: its inputs, its methods and its body."""
