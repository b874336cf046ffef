"""LD score regression for many pairs of traits."""
