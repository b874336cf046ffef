"""The simulators, which make each method's inputs with known truth."""
