"""The `codecot` command: one thin file a command."""
