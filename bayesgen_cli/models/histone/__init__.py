"""Networks of histone marks: an autologistic Markov random field on an unknown graph (after Mitra et al. 2013)."""
