"""Forward feature selection with a naive Bayes tree (Aziz et al. 2012, section 5.5)."""
