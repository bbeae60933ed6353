from codecot.parsing.code import find_answer as find_answer  # FORWARD
