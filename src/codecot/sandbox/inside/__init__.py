"""The fork server and what runs in its children.

This runs in another process, perhaps under the user's own interpreter: Python 3.9, the standard library alone and
relative imports. Every module that it imports makes each fork slower, hence `os.path` and no dataclasses.
"""
