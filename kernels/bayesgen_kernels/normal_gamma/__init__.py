"""The sampler of the normal-gamma prior (Griffin and Brown 2010).

Each effect b_j is N(0, variance_j), and each variance is gamma. The likelihood is exp(precision (b'products - b'gram b
/ 2)), where `gram` is variants by variants. The *members* are the variants whose variance is above the floor, and only
they have effects.
"""
