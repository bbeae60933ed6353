from codecot.cli.code import rewrite as rewrite  # FORWARD
