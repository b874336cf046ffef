"""Fine-mapping several cohorts together, each with the LD of its own ancestry."""
