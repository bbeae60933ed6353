from codecot.cli.code import solve as solve  # FORWARD
