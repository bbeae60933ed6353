from codecot.parsing.syntax import most_plausible_first as most_plausible_first  # FORWARD
from codecot.parsing.syntax import normal_form as normal_form  # FORWARD
from codecot.parsing.syntax import source_of as source_of  # FORWARD
