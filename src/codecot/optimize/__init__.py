"""The search for models and a recipe, its front end for Cognify, and `.cog` files. Start with search.py."""
