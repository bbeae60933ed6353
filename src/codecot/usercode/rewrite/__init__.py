"""Plan, then edit: rewrites a whole module one checked step at a time."""
