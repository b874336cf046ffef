"""Linear and logistic mixed models, and what the methods that regress a trait on genotypes share."""
