"""The search space, the Optuna search, `.cog` files and the Cognify bridge."""
