"""Restricted maximum likelihood (REML) for y = X b + u + e, where u + e has covariance s² V.

`likelihood` has the one formula, which needs only log|V| and a weighted sum of squares. The other modules differ in
how they get those, and in how many parameters V has:

    one_component   V = I + ratio K: the maximum, its standard error and profile likelihood intervals
      spectrum        from K's eigenvalues, exact or by Lanczos quadrature
      tridiagonal     from K's tridiagonal form, which is cheaper where the eigenvectors are not needed
    per_variant     the same V, with each tested variant in turn among the fixed effects
    components      any V with any number of parameters, by Newton's method; several GRMs are one case
      random_slopes   a random intercept and slope for each subject
"""
