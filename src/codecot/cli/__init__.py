"""The `codecot` command: thin commands, in one file for each kind of job."""
