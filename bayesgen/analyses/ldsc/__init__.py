"""The analyses of heritability and genetic correlation from summary statistics, under ldsc's option names."""
