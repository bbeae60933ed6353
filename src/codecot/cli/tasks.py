from codecot.cli.code import tasks as tasks  # FORWARD
