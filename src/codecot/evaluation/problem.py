from codecot.evaluation.grader import Grade as Grade  # FORWARD
from codecot.evaluation.grader import Problem as Problem  # FORWARD
