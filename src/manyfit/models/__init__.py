"""Links, families, Bayes weights and losses: what the loop is handed."""
