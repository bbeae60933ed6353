from codecot.cli.code import fix as fix  # FORWARD
