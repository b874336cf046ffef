"""Bayesian statistical genomics, with one function for each command of the `bayesgen` program.

    import bayesgen as bg

    fit = bg.polygenic(geno="herd", pheno="milk.tsv", model="bayesr")
    print(fit)

A function's keywords are its command's options, and its inputs may be paths, arrays or data frames. Each name is
imported when it is first used, from the list in `__init__.pyi`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
